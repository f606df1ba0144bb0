#include "server/daemon.h"

int main(int argc, char** argv) { return hashery::RunDaemon(argc, argv); }
