// Train dlib's structural sequence labeller on words of sparse 0/1 features, and time it.
//
// Usage: dlib_ocr C EPSILON THREADS < words
// Input: the word count; then for each word its length, and for each letter its label, its number
// of non-zeros and their columns. Output: the seconds, then the weights, unary before bigram.
#include <dlib/svm_threaded.h>

#include <chrono>
#include <iostream>
#include <vector>

const unsigned long LABELS = 26, FEATURES = 129;

struct Features {
    typedef std::vector<std::vector<unsigned long>> sequence_type;
    unsigned long num_features() const { return LABELS * (FEATURES + LABELS); }
    unsigned long order() const { return 1; }
    unsigned long num_labels() const { return LABELS; }

    template <typename Setter, typename Labels>
    void get_features(Setter& set, const sequence_type& x, const dlib::matrix_exp<Labels>& y,
                      unsigned long position) const {
        for (unsigned long column : x[position]) set(y(0) * FEATURES + column);
        if (y.size() > 1) set(LABELS * FEATURES + y(1) * LABELS + y(0));
    }
};
void serialize(const Features&, std::ostream&) {}
void deserialize(Features&, std::istream&) {}

int main(int argc, char** argv) {
    if (argc != 4) return 2;
    size_t count;
    std::cin >> count;
    std::vector<Features::sequence_type> words(count);
    std::vector<std::vector<unsigned long>> labels(count);
    for (size_t s = 0; s < words.size(); s++) {
        std::cin >> count;
        words[s].resize(count);
        labels[s].resize(count);
        for (size_t i = 0; i < words[s].size(); i++) {
            std::cin >> labels[s][i] >> count;
            words[s][i].resize(count);
            for (unsigned long& column : words[s][i]) std::cin >> column;
        }
    }

    dlib::structural_sequence_labeling_trainer<Features> trainer;
    trainer.set_c(std::stod(argv[1]) * words.size());  // dlib averages the loss over words.
    trainer.set_epsilon(std::stod(argv[2]));
    trainer.set_num_threads(std::stoul(argv[3]));
    auto start = std::chrono::steady_clock::now();
    auto weights = trainer.train(words, labels).get_weights();
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

    std::cout.precision(17);
    std::cout << seconds.count() << "\n";
    for (double weight : weights) std::cout << weight << "\n";
}
