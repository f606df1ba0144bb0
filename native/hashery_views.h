#pragma once

/* The part of libhashery_native.so that maps a frozen table and looks keys up in it. The caller
 * gets the descriptors from the server (same_host.proto), and closes them. Errors are as in
 * hashery_native.h, but a forked child may go on using a table that is on the CPU. */

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,cppcoreguidelines-macro-*) */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct HasheryView HasheryView;

int hashery_view_begin(const char* layout, int64_t layout_bytes, int lease, HasheryView** view);
/* Call it for each piece in turn. Any thread may then use the view. */
int hashery_view_add_piece(HasheryView* view, int descriptor);
/* The number of the table's GPU in this process, or -1 for the CPU. */
int hashery_view_gpu(const HasheryView* view);
/* Waits for the process's work on the GPU, and unmaps the table. Later lookups fail. */
void hashery_view_close(HasheryView* view);
/* Closes it too. */
void hashery_view_free(HasheryView* view);

/* Arrays are on the table's device, and the caller answers for their sizes. Columns are numbered
 * without optimizers' state. A call's struct may lie at any alignment. */
typedef struct {
  void* stream;
  const void* keys;
  int64_t key_count;
  int64_t* rows;
  void* found;          /* A bool for each key. */
  int64_t column_count; /* So many HasheryColumns follow this struct. */
} HasheryFind;

typedef struct {
  int64_t column;
  void* values;
} HasheryColumn;

enum { HASHERY_EACH_KEY, HASHERY_ROW_SPLITS, HASHERY_OFFSETS, HASHERY_EQUAL_BAGS };

typedef struct {
  void* stream;
  const void* keys;
  int64_t key_count;
  const float* weights; /* May be null. */
  void* result;
  int64_t grouping; /* Offsets are row splits without the last. */
  int64_t bag_count;
  const void* splits;
  int64_t split_bytes; /* 4 or 8. */
  int64_t bag_length;  /* Of equal bags. */
  int64_t column;
  int64_t mode;         /* A hashery.v1.PoolMode. */
  int64_t result_dtype; /* A hashery.v1.DType. */
  int64_t has_padding_key;
  uint64_t padding_key[2]; /* Its bytes, and then zeros. */
} HasheryPool;

int hashery_view_find(const HasheryView* view, const void* find);
int hashery_view_pool(const HasheryView* view, const void* pool);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,cppcoreguidelines-macro-*) */
