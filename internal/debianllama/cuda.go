package debianllama

// OldestCUDA is the oldest driver for the CUDA build. The build is made with this version, and the driver compiles parts of it.
const OldestCUDA = 12.4
