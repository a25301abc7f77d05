//! The NVIDIA backend of strex.
