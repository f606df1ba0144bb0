// jemalloc's settings. Smaller blocks stay mapped for a while, and so are not faulted in again for
// each request. Larger ones, such as an old index, go back to the system at once.
extern "C" {
const char* malloc_conf =
    "oversize_threshold:33554432,background_thread:true,max_background_threads:1";
}
