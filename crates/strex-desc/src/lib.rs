//! GPU descriptions and architectures, with their parser and printer.
