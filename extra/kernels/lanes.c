// Tells Python how wide this build's vectors are.
#include "vector.h"

void lanes(long *count) { *count = LANES; }
