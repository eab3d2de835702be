/* This header gives the library's version, and says how a call reports failure. Nothing here exits,
 * aborts or prints. */
#ifndef ROWFOLD_STATUS_H
#define ROWFOLD_STATUS_H

#define RF_VERSION_MAJOR 0
#define RF_VERSION_MINOR 2
#define RF_VERSION_PATCH 0

#ifdef __cplusplus
#define RF_API extern "C" __attribute__((visibility("default")))
#else
#define RF_API __attribute__((visibility("default")))
#endif

typedef enum rf_status {
    RF_OK = 0,
    RF_ERROR_TYPE = 1,        /* an argument is missing or has the wrong element type */
    RF_ERROR_VALUE = 2,       /* a wrong shape, device, layout or number, or bad index data */
    RF_ERROR_MEMORY = 3,      /* an allocation failed */
    RF_ERROR_UNAVAILABLE = 4, /* no driver, no NVRTC, or no such instruction set */
    RF_ERROR_DEVICE = 5,      /* the driver or NVRTC reported a failure */
} rf_status;

/* This says why the calling thread's latest failed call failed. The text is valid until the
 * thread's next rowfold call. */
RF_API const char *rf_last_error(void);

/* This returns the version of the library that is loaded, as "major.minor.patch". */
RF_API const char *rf_version(void);

#endif
