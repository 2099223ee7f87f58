//! Stands in for the engine in a build without the `tls` feature. Neither type has a value.

use std::io::{self, Read, Write};

use super::{Decrypted, Names, Role, Settings};
use crate::error::{Error, Result};

#[derive(Clone)]
pub enum Context {}

impl Context {
    pub fn load(_: &Settings, _: Role) -> Result<Self> {
        Err(Error::Config("TLS needs the tls feature, which this build lacks".into()))
    }

    pub fn renew(&self) {}

    pub fn accept(&self) -> io::Result<Session> {
        match *self {}
    }

    pub fn connect(&self, _: &str) -> io::Result<Session> {
        match *self {}
    }

    pub fn connect_blocking<S>(&self, _: &str, _: S) -> io::Result<S> {
        match *self {}
    }
}

pub enum Session {}

impl Session {
    pub fn is_handshaking(&self) -> bool {
        match *self {}
    }

    pub fn has_output(&self) -> bool {
        match *self {}
    }

    pub fn client_names(&self) -> Option<Names> {
        match *self {}
    }

    pub fn read(&mut self, _: &mut (impl Read + Write), _: &mut [u8]) -> io::Result<Decrypted> {
        match *self {}
    }

    pub fn encrypt(&mut self, _: &[u8]) -> io::Result<usize> {
        match *self {}
    }

    pub fn send(&mut self, _: &mut impl Write) -> io::Result<usize> {
        match *self {}
    }

    pub fn close(&mut self) {}
}
