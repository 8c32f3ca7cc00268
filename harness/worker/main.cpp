#include <kernelgate/main.h>

int main(int argc, char** argv) { return kg::worker_main(argc, argv); }
