# Time glmnet on the arrays that bench/glmnet.py left in a folder, and write its answer beside them.
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
setwd(arguments[1])
read <- function(name) if (file.exists(name)) readBin(name, "double", file.size(name) / 8)

y <- factor(read("y"))
X <- if (file.exists("rows")) {
  sparseMatrix(read("rows"), read("columns"), x = read("X"), dims = read("shape"), index1 = FALSE)
} else {
  matrix(read("X"), length(y))
}
lambda <- read("lambda")
folds <- read("folds")
family <- if (nlevels(y) == 2) "binomial" else "multinomial"
settings <- list(X, y, family = family, thresh = as.numeric(arguments[2]))
if (!is.null(lambda)) {
  glmnet.control(fdev = 0, devmax = 1)
  settings <- c(settings, list(lambda = lambda, standardize = FALSE, maxit = 1e8))
}
if (file.exists("alpha")) {
  given <- list(alpha = read("alpha"), intercept = read("intercept") > 0, weights = read("row_weights"))
  settings <- c(settings, given)
}
if (!is.null(folds)) settings$foldid <- folds + 1

# R loads and compiles code at its first use, which is no part of the fit.
few <- head(order(-colSums(X[1:200, ] != 0)), 5)
for (round in 1:2) try(glmnet(X[1:200, few], rep(1:2, 100), family = family, lambda = 1), TRUE)

started <- Sys.time()
fit <- suppressWarnings(do.call(if (is.null(folds)) glmnet else cv.glmnet, settings))
writeBin(as.numeric(Sys.time() - started, units = "secs"), "seconds")

if (!is.null(folds)) {
  writeBin(fit$cvm / 2, "log_losses")
  fit <- fit$glmnet.fit
}
weights <- if (family == "binomial") list(coef(fit)) else coef(fit)
writeBin(unlist(lapply(weights, as.vector), use.names = FALSE), "weights")
