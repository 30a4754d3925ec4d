// Finds its peers as an MPICH that was built for PMIx does, such as Aurora's, and says how that went.
// Tests link it to empty libraries with that MPI's names.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  if (getenv("PMIX_NAMESPACE")) return puts("joined") < 0;
  if (!getenv("PMI_FD")) return puts("alone") < 0;
  fputs("launcher not compatible with PMIx client\n", stderr);
  return 1;
}
