//! The part of `protobuf-build` that `raft-proto` calls, over a generator written in Rust.
//!
//! The published crate runs a bundled protoc, and has none for Apple Silicon.

use std::path::PathBuf;
use std::{env, fs};

/// Turns `eraftpb.proto` into Rust.
#[derive(Default)]
pub struct Builder {
    directory: PathBuf,
    includes: Vec<PathBuf>,
}

impl Builder {
    /// A builder with no directories to search yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the directory that holds `eraftpb.proto`.
    pub fn search_dir_for_protos(&mut self, directory: &str) -> &mut Self {
        self.directory = directory.into();
        self
    }

    /// Sets the directories that are searched for imports.
    pub fn includes(&mut self, includes: &[String]) -> &mut Self {
        self.includes = includes.iter().map(PathBuf::from).collect();
        self
    }

    /// Does nothing: the generator has the one import built in.
    pub fn include_google_protos(&mut self) -> &mut Self {
        self
    }

    /// Writes `protos/mod.rs` and `protos/eraftpb.rs` under `OUT_DIR`.
    pub fn generate(&self) {
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("protos");
        fs::create_dir_all(&out).expect("OUT_DIR is writable");
        protobuf_codegen_pure::Codegen::new()
            .out_dir(&out)
            .includes(&self.includes)
            .input(self.directory.join("eraftpb.proto"))
            .run()
            .expect("eraftpb.proto compiles");
        fs::write(out.join("mod.rs"), "pub mod eraftpb;\n").expect("OUT_DIR is writable");
    }
}
