#include <kernelgate/main.h>

int main(int argc, char** argv) { return kg::main(argc, argv); }
