// The parts of a forward pass for which PyTorch is too slow on a CPU. `model.py` compiles this.

#include <immintrin.h>
#include <math.h>
#include <stdint.h>

typedef float Lanes __attribute__((vector_size(64), aligned(4)));
typedef int Order __attribute__((vector_size(64)));

enum { LANES = 16, SPAN = 256, HEAD = 128, KV_HEADS = 4, GROUP = 4, LONGEST = 16384 };

// A Hadamard rotation spreads each outlier over SPAN values, so that 8 bits are enough for all.
// Weights and activations get the same one, which leaves their products as they were.
static inline void rotate(Lanes *span) {
    const Order lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#pragma GCC unroll 4
    for (int step = 1; step < LANES; step *= 2) {
        Lanes sign = __builtin_convertvector(((lane & step) != 0) * 2 + 1, Lanes);
        for (int i = 0; i < SPAN / LANES; i++)
            span[i] = __builtin_shuffle(span[i], lane ^ step) + sign * span[i];
    }
#pragma GCC unroll 4
    for (int step = 1; step < SPAN / LANES; step *= 2)
#pragma GCC unroll 16
        for (int i = 0; i < SPAN / LANES; i++)
            if (!(i & step)) {
                Lanes low = span[i], high = span[i + step];
                span[i] = low + high, span[i + step] = low - high;
            }
}

// Turns each row into bytes around 128, and a scale. It overwrites the values.
void quantize(long rows, long width, long stride, float *values, uint8_t *bytes, float *scales) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) {
        float *x = values + row * stride, most = 1e-20f;
        for (long i = 0; i < width; i += SPAN) rotate((Lanes *)(x + i));
        for (long i = 0; i < width; i++) most = fmaxf(most, fabsf(x[i]));
        uint8_t *restrict out = bytes + row * width;
        for (long i = 0; i < width; i++) out[i] = (int)(x[i] * (127 / most) + 128.5f);
        scales[row] = most / 127 / sqrtf(SPAN);
    }
}

// SwiGLU on rows that are not scaled yet. The result replaces the first half of each.
void gate(long rows, long width, float *values, const float *scales) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) {
        float *x = values + row * 2 * width, scale = scales[row];
#pragma omp simd
        for (long i = 0; i < width; i++)
            x[i] *= scale * scale * x[width + i] / (1 + expf(fminf(-x[i] * scale, 80)));
    }
}

// The cache of LANES tokens, for one head of one layer.
typedef struct { uint16_t keys[HEAD][LANES], values[LANES][HEAD]; } Block;
// A run of tokens whose cache is [layer][head][blocks]. A row sees three runs, and its own is last.
typedef struct { Block *cache; long blocks, length; } Run;

static inline Lanes widen(const uint16_t *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)halves));
}

static void attend_row(const Run *runs, long plane, const float *query, float *out) {
    float weights[GROUP][LONGEST];
    long seen = 0;
    for (const Run *run = runs; run < runs + 3; seen += run++->length)
        for (long at = 0; at < run->length; at += LANES) {
            const Block *block = run->cache + plane * run->blocks + at / LANES;
            Lanes even[GROUP] = {0}, odd[GROUP] = {0};
            for (int d = 0; d < HEAD; d += 2) {
                __builtin_prefetch(block->values[0] + d * LANES, 0, 2);
                __builtin_prefetch(block[1].keys[d], 0, 2);
                Lanes first = widen(block->keys[d]), second = widen(block->keys[d + 1]);
                for (int g = 0; g < GROUP; g++)
                    even[g] += first * query[g * HEAD + d], odd[g] += second * query[g * HEAD + d + 1];
            }
            for (int g = 0; g < GROUP; g++) *(Lanes *)&weights[g][seen + at] = even[g] + odd[g];
        }
    float totals[GROUP];
    for (int g = 0; g < GROUP; g++) {
        float most = -1e30f, total = 0, *w = weights[g];
        for (long i = 0; i < seen; i++) most = fmaxf(most, w[i]);
        for (long i = 0; i < seen; i++) total += w[i] = expf(fmaxf((w[i] - most) / sqrtf(HEAD), -60));
        totals[g] = total;
    }
    for (int half = 0; half < HEAD; half += HEAD / 2) {
        Lanes sums[GROUP][4] = {0};
        long i = 0;
        for (const Run *run = runs; run < runs + 3; run++)
            for (long at = 0; at < run->length; at++, i++) {
                const uint16_t *value = run->cache[plane * run->blocks + at / LANES].values[at % LANES];
                for (int part = 0; part < 4; part++) {
                    Lanes lanes = widen(value + half + part * LANES);
                    for (int g = 0; g < GROUP; g++) sums[g][part] += lanes * weights[g][i];
                }
            }
        for (int g = 0; g < GROUP; g++)
            for (int part = 0; part < 4; part++)
                *(Lanes *)(out + g * HEAD + half + part * LANES) = sums[g][part] / totals[g];
    }
}

// Each row has its queries, then its keys, then its values, and is the last token of its own run.
void attend(long rows, long layer, const Run (*runs)[3], const float *qkv, float *out) {
#pragma omp parallel for
    for (int head = 0; head < KV_HEADS; head++)
        for (long row = 0; row < rows; row++) {
            const float *x = qkv + row * (GROUP + 2) * KV_HEADS * HEAD;
            const float *key = x + (GROUP * KV_HEADS + head) * HEAD, *value = key + KV_HEADS * HEAD;
            const Run *own = &runs[row][2];
            long plane = layer * KV_HEADS + head, at = own->length - 1;
            Block *block = own->cache + plane * own->blocks + at / LANES;
            for (int d = 0; d < HEAD; d++) {
                block->keys[d][at % LANES] = _cvtss_sh(key[d], 0);
                block->values[at % LANES][d] = _cvtss_sh(value[d], 0);
            }
            float *result = out + (row * KV_HEADS + head) * GROUP * HEAD;
            attend_row(runs[row], plane, x + head * GROUP * HEAD, result);
        }
}
