//! The address of a Eureka server.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::Credentials;
use crate::Error;

/// Such as `http://user:password@host:8761/eureka/`. It prints without the credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct ServiceUrl {
    /// With brackets around an IPv6 address.
    host: String,
    port: u16,
    /// Ends in a slash.
    path: String,
    credentials: Option<Credentials>,
}

impl ServiceUrl {
    /// The host's name or address.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }
}

impl FromStr for ServiceUrl {
    type Err = Error;

    /// The error leaves the text out, since it may hold a password.
    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |problem: &str| Error::Config(format!("a Eureka URL {problem}"));
        let malformed = || refuse("must look like http://HOST:PORT/eureka/");
        let uri: Uri = text.trim().parse().map_err(|_| malformed())?;
        let authority =
            match (uri.scheme_str().map(str::to_ascii_lowercase).as_deref(), uri.authority()) {
                (Some("http"), Some(authority)) if !authority.host().is_empty() => authority,
                (Some("https"), _) => {
                    return Err(refuse("asks for TLS, which Paddock does not support"));
                }
                _ => return Err(malformed()),
            };
        if text.matches('@').count() > authority.as_str().matches('@').count() {
            return Err(refuse("must have any / ? or # in its password percent-encoded"));
        }
        let (user_info, address) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let port = match address.strip_prefix(authority.host()) {
            Some("") => 80,
            _ => authority.port_u16().ok_or_else(malformed)?,
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = (!user_info.is_empty()).then(|| {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            Credentials::new(decode(user), decode(password))
        });
        let path = format!("{}/", uri.path().trim_end_matches('/'));
        Ok(Self { host: authority.host().to_owned(), port, path, credentials })
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}{}", self.host, self.port, self.path)
    }
}

impl fmt::Debug for ServiceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_and_never_printed() {
        let url: ServiceUrl = " http://ann:p%40ss@[::1]:8761/eureka ".parse().unwrap();
        assert_eq!(format!("{url} {url:?}"), "http://[::1]:8761/eureka/ http://[::1]:8761/eureka/");
        assert_eq!(
            (url.host(), url.credentials()),
            ("::1", Some(&Credentials::new("ann", "p@ss")))
        );
    }

    #[test]
    fn only_plain_http_is_taken() {
        assert_eq!("http://a".parse::<ServiceUrl>().unwrap().to_string(), "http://a:80/");
        for text in [
            "",
            "a:8761",
            "https://ann:secret@a/",
            "http://a:99999/",
            "ftp://a/",
            "http://ann:1/secret@a/",
        ] {
            assert!(!text.parse::<ServiceUrl>().unwrap_err().to_string().contains("secret"));
        }
    }
}
