//! A GPU runtime for NVIDIA, AMD or no GPU, from one binary.
