// A sequence of a language model: an answer, a prompt, or one branch of guidance.
//
// Its owner appends tokens, which are pending until a forward pass has put them into the KV cache. A token is an id of
// the vocabulary, or else has an input embedding of its own, as a picture's patches do.
#pragma once

#include "workers/engine/prefix_cache.h"
#include "workers/formats/tokenizer/tokenizer.h"
#include "workers/layers/language_model.h"

#define OWNED_IDS __attribute__((cleanup(token_ids_clear)))

// In a prompt, the place of an input embedding.
enum { PLACEHOLDER_TOKEN = UNNAMED_TOKEN };

typedef struct {
    const LanguageModel *model;
    TokenIds tokens;   // a negative one has an input embedding, and is UNNAMED_TOKEN or a hash of that
    Tensor embeddings; // [rows, width]: its last rows are those of the pending negative tokens
    KvCache cache;
    int64_t cache_salt; // of its CacheScope
    int cached_tokens;  // how many the prefix cache has spared it

    // For RoPE. A token's position is its index less the offset.
    int position_offset;
    int grid_side;

    Tensor output; // [1, width]: the last token's hidden state, once none is pending
    Tensor logits; // [1, head's outputs], after a request whose first branch this is
} Sequence;

#define OWNED_SEQUENCE __attribute__((cleanup(sequence_free)))

// An empty one, for the adapter that is set. Freeing a sequence empties it.
Sequence sequence_new(Ops *ops, const LanguageModel *model);
void sequence_free(Sequence *sequence);

// The bytes that a sequence of up to so many tokens needs, if a forward pass takes at most `rows` of them.
size_t sequence_memory(const Ops *ops, const LanguageModel *model, int tokens, int rows);

static inline int sequence_pending(const Sequence *sequence) {
    return sequence->tokens.count - sequence->cache.length;
}

// The position of the first pending token.
static inline int sequence_position(const Sequence *sequence) {
    return sequence->cache.length - sequence->position_offset;
}

void sequence_append(Sequence *sequence, const int32_t *ids, int count);
void sequence_append_token(Sequence *sequence, int32_t id);

// Appends a token for each row, which it copies. The prefix cache takes nothing from these on.
void sequence_append_embeddings(Sequence *sequence, Tensor embeddings);

// Appends ids among which each PLACEHOLDER_TOKEN takes the next row of `embeddings`. Those are named by hashes of their
// values, so that the prefix cache can share them. Without `ids`, every token is a placeholder.
void sequence_append_prompt(Sequence *sequence, const TokenIds *ids, Tensor embeddings);

// Keeps only its first `count` tokens. No input embedding may be pending.
void sequence_truncate(Sequence *sequence, int count);

// Runs the next `batch[i].rows` pending tokens of each sequence through the model, in one forward pass. It fills in the
// entries' KV caches and positions. Returns the wanted outputs, stacked.
Tensor sequences_forward(Sequence *const *sequences, BatchEntry *batch, int count);
