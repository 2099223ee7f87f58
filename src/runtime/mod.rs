//! Composes the program: the only module that knows every service.

pub mod settings;
