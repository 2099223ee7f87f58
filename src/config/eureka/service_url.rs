//! The address of a Eureka server.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::Credentials;
use crate::error::Error;

/// Such as `http://user:password@host:8761/eureka/`. It prints without the credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct ServiceUrl {
    is_https: bool,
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

    /// Whether it is reached with TLS.
    pub fn is_https(&self) -> bool {
        self.is_https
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
        let is_https = match uri.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            Some("http") => false,
            Some("https") if cfg!(feature = "tls") => true,
            Some("https") => return Err(refuse("asks for TLS, which this build lacks")),
            _ => return Err(malformed()),
        };
        let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or_else(malformed)?;
        if text.matches('@').count() > authority.as_str().matches('@').count() {
            return Err(refuse("must have any / ? or # in its password percent-encoded"));
        }
        let (user_info, address) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let port = match address.strip_prefix(authority.host()) {
            Some("") if is_https => 443,
            Some("") => 80,
            _ => authority.port_u16().ok_or_else(malformed)?,
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = (!user_info.is_empty()).then(|| {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            Credentials::new(decode(user), decode(password))
        });
        let path = format!("{}/", uri.path().trim_end_matches('/'));
        Ok(Self { is_https, host: authority.host().to_owned(), port, path, credentials })
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_https { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}{}", self.host, self.port, self.path)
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
    fn only_http_and_https_are_taken() {
        #[cfg(feature = "tls")]
        assert_eq!("HTTPS://a".parse::<ServiceUrl>().unwrap().to_string(), "https://a:443/");
        assert_eq!("http://a".parse::<ServiceUrl>().unwrap().to_string(), "http://a:80/");
        for text in [
            "",
            "a:8761",
            "https://ann:secret@/",
            "http://a:99999/",
            "ftp://a/",
            "http://ann:1/secret@a/",
        ] {
            assert!(!text.parse::<ServiceUrl>().unwrap_err().to_string().contains("secret"));
        }
    }
}
