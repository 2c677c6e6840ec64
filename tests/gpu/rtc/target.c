/* Over the fake HIP, what the real hipRTC asks to find the GPU to compile for: FAKE_HIP_TARGET. */
#include <stdlib.h>
#include <string.h>

/* The start of hipDeviceProp_t, in ROCm 6. */
typedef struct {
    char before[1160], gcnArchName[256];
} properties_t;

int hipGetDevicePropertiesR0600(properties_t *properties, int device)
{
    strcpy(properties->gcnArchName, getenv("FAKE_HIP_TARGET"));
    return device < 0;
}
