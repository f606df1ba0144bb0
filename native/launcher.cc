// The wheel's hasheryd. It runs the native library's server, so that the kernels are carried once.

#include "native/hashery_native.h"

int main(int argc, char** argv) { return hashery_main(argc, argv); }
