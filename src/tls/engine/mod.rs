//! TLS on rustls, and the reading of key stores for it.

mod certificate;
mod configs;
mod context;
mod der;
mod own_key;
mod password;
mod pem;
mod pkcs12;
mod session;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod trust;

pub use context::Context;
pub use session::Session;

/// The error says what is wrong with a file, and leaves naming it to the caller.
type Loaded<T> = Result<T, String>;
