#pragma once

/* The C interface of libhashery_native.so, which runs a server inside the process that loads it.
 * The Python client is its user, and the two are released together. C++ has "hashery/server.h".
 *
 *   hashery_server_start(flags, 1, -1, &server);
 *   HasheryLine* line = hashery_line_open(server);
 *   hashery_line_call(line, request, request_bytes, buffers, 2, stream, &reply);
 *   hashery_line_close(line);
 *   hashery_server_stop(server, 1);
 *   hashery_server_free(server);
 *
 * A function that returns an int gives a gRPC status code, and hashery_last_error says why it is
 * not 0. In a forked child, all that the parent opened gives FAILED_PRECONDITION, and closing,
 * stopping or freeing it does nothing. */

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,cppcoreguidelines-macro-*) */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

const char* hashery_version(void);
/* Of this thread's last failure. It is valid until the next one. */
const char* hashery_last_error(void);

/* The whole of hasheryd, for a program that does nothing else. */
int hashery_main(int argc, char** argv);

typedef struct HasheryServer HasheryServer;

/* Takes hasheryd's flags, without a program's name, and reads no HASHERY_ variable in their place.
 * It returns once the sessions are recovered. The server's log goes to a copy of `log_descriptor`,
 * or for -1 nowhere. A server that is still running when the process exits is stopped then. */
int hashery_server_start(const char* const* flags, int flag_count, int log_descriptor,
                         HasheryServer** server);
/* The first address that it listens at, with the real port. */
const char* hashery_server_address(const HasheryServer* server);
/* The 16 bytes that tell its GPU from others, or null if it runs on the CPU. */
const char* hashery_server_gpu_uuid(const HasheryServer* server);
/* Lets the calls in progress finish, saves the sessions, and gives up the directory, the addresses
 * and the device's memory. Later calls get UNAVAILABLE. Any thread may call it, and again.
 * `saves` is 0 for a directory that is about to be removed. */
int hashery_server_stop(HasheryServer* server, int saves);
/* Stops it too. Its lines may be closed before or after. */
void hashery_server_free(HasheryServer* server);

/* A line is what a socket is on the same-host channel (same_host.proto), with every right, no hello
 * and no `allocate`. It is for one thread at a time. */
typedef struct HasheryLine HasheryLine;

HasheryLine* hashery_line_open(HasheryServer* server);
void hashery_line_close(HasheryLine* line);

/* The caller's own memory, at any alignment. */
typedef struct {
  void* address;
  int64_t bytes;
  int64_t flags;
} HasheryBuffer;

#define HASHERY_ON_GPU 1
/* The buffer is for one whole result, which is `staged` in it if the call could make it there. A
 * Voxelize for only the dense form takes three: `voxels`, `voxel_coords` and `counts`. */
#define HASHERY_ROOM 2

/* It is valid until the line's next call. */
typedef struct {
  const char* message; /* An encoded SameHostReply. */
  int64_t message_bytes;
  int64_t held_bytes; /* If above 0, some tensors wait for hashery_line_fetch. */
} HasheryReply;

#define HASHERY_NO_STREAM ((void*)-1)
#define HASHERY_HELD_BUFFER 0xffffffffu

/* Answers an encoded SameHostRequest, on this thread. Every failure is in the reply's outcome.
 *
 * `buffers` stand for staging buffers in this call, and are numbered from 1. Tensors that are
 * `staged` in them are read in place. Results are put in `reply_room` if they fit, and are made
 * there if it starts at a multiple of 256 and holds them all, each rounded up to 256 bytes. The
 * others are `staged` in HASHERY_HELD_BUFFER, except that with HASHERY_NO_STREAM small ones come as
 * `data`. An empty tensor is always `data`.
 *
 * Buffers on the GPU need `stream`, a CUstream of the server's GPU, of which null is the default
 * one. The call is then like a kernel on that stream: it follows the stream's work, and may still
 * be reading and writing those buffers when it returns. It is done with host buffers by then. */
void hashery_line_call(HasheryLine* line, const void* request, int64_t request_bytes,
                       const HasheryBuffer* buffers, int64_t buffer_count, void* stream,
                       HasheryReply* reply);
/* Moves one whole tensor out of the last reply's HASHERY_HELD_BUFFER, or for a null address drops
 * it. Memory on the GPU is written in the order of that call's stream. The line keeps the tensors
 * that are left until its next call. */
int hashery_line_fetch(HasheryLine* line, int64_t offset, int64_t bytes, void* address,
                       int is_on_gpu);

/* A pool_many or an update_many that is parsed once, and then run with other lists in each step.
 * It is for one thread at a time, and may run on any line. */
typedef struct HasheryKeptCall HasheryKeptCall;

/* `request` is an encoded SameHostRequest, whose lists need only a dtype and the axes after the
 * first. `widths` has that of each entry's vectors. */
int hashery_kept_call_open(const char* request, int64_t request_bytes, const int64_t* widths,
                           int64_t entry_count, HasheryKeptCall** call);
void hashery_kept_call_close(HasheryKeptCall* call);
/* Gives every entry of an update this encoded UpdateRule and this scale. */
int hashery_kept_call_set_rule(HasheryKeptCall* call, const char* rule, int64_t rule_bytes,
                               double gradient_scale);

#define HASHERY_OTHER_RESULTS (-1)

/* As hashery_line_call. `counts` has each entry's number of keys, and then each one's of bags.
 *
 * The first three `buffers` have the entries' keys, row splits and weights, each end to end. The
 * fourth has their gradients, unless a buffer follows for each. Or it takes their results, each at
 * the next multiple of 256. If a table has another width, they are dropped, and it gives
 * HASHERY_OTHER_RESULTS.
 *
 * Both arrays of receipts have 40 bytes for each entry, of which zeros stand for none. */
int hashery_kept_call_run(HasheryKeptCall* call, HasheryLine* line, const int64_t* counts,
                          const HasheryBuffer* buffers, int64_t buffer_count, void* stream,
                          const char* shown_receipts, char* new_receipts);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,cppcoreguidelines-macro-*) */
