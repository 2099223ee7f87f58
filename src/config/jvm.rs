//! The settings that ZooKeeper gets as flags to its JVM, from variables and from `java.env`.

use std::io::ErrorKind;
use std::path::Path;

use log::{info, warn};

use super::Settings;
use super::auth::{JAAS_FILE, SUPER_DIGEST_FILE};
use super::catalogue::{Treatment, treatment};
use super::entry::Entry;
use super::file::{self, NOT_UTF8};
use super::keys::SUPER_DIGEST;
use super::properties::printable;
use super::secrets::is_secret;
use crate::error::{Error, Result};

/// The beginnings of the properties that ZooKeeper heeds.
const PREFIXES: [&str; 6] =
    ["zookeeper.", "jute.", "znode.container.", "readonlymode.", "java.security.krb5.", JAAS_FILE];

/// The scripts beside a `zoo.cfg` that `zkServer.sh` runs.
const SCRIPTS: [&str; 2] = ["java.env", "zookeeper-env.sh"];

impl Settings {
    /// Takes ZooKeeper's properties from the value of a variable such as `JVMFLAGS`. Like
    /// `zkServer.sh` it splits at spaces and gives quotes no meaning.
    pub fn define_from_variable(&mut self, variable: &str, flags: &str) {
        let mut others = 0;
        for flag in flags.split_ascii_whitespace() {
            let Some((key, value)) = property(flag) else {
                others += 1;
                continue;
            };
            let source = format!("{variable}: -D{}", printable(key));
            let entry = Entry::new(short(key), value, source);
            // ZooKeeper takes only its own properties from the file.
            match self
                .get(&entry.key)
                .filter(|old| old.is_from_file && key.starts_with("zookeeper."))
            {
                Some(old) if old.value == entry.value => {}
                // As in ZooKeeper, so that a deployment keeps what it had.
                Some(old) => warn!("{}: ignored, since it is set at {}", entry.source, old.source),
                None => self.put(entry),
            }
        }
        // They go unnamed, since one may be the rest of a password that has a space in it.
        if others > 0 {
            info!("{variable}: ignored {others} of its options, which are for the JVM");
        }
    }

    /// Fails if a script beside `zoo_cfg` gives ZooKeeper a setting that these lack.
    pub fn check_scripts_beside(&self, zoo_cfg: &Path) -> Result {
        for script in SCRIPTS.map(|name| zoo_cfg.with_file_name(name)) {
            let found = file::parse(&script, |text| match text.contains('\0') {
                true => Err((1, NOT_UTF8.into())),
                false => Ok(self.flags_lacking(text)),
            });
            match found {
                Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
                Ok(flags) if flags.is_empty() => {}
                Ok(flags) => {
                    return Err(Error::Config(format!(
                        "{} has settings that Paddock was not given, and Paddock does not run it; \
                         pass these on the command line or in SERVER_JVMFLAGS: {}",
                        script.display(),
                        flags.join(" "),
                    )));
                }
            }
        }
        Ok(())
    }

    fn flags_lacking(&self, script: &str) -> Vec<String> {
        let mut flags = Vec::new();
        for (key, value) in properties_in(script) {
            let treatment = treatment(short(key));
            if treatment == Some(Treatment::Ignored) || self.is_given(short(key)) {
                continue;
            }
            // Of a key that is not known, there is no telling whether it is secret.
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:,".contains(&byte);
            let is_fit = treatment.is_some() && !is_secret(key) && value.bytes().all(is_plain);
            let value = if is_fit && !value.is_empty() { value } else { "..." };
            flags.push(format!("-D{key}={value}"));
        }
        flags.sort();
        flags.dedup();
        flags
    }

    /// A secret may be given in a file instead.
    fn is_given(&self, key: &str) -> bool {
        let path_key = format!("{key}Path");
        let file_key = if key == SUPER_DIGEST { SUPER_DIGEST_FILE } else { &path_key };
        self.get(key).or(self.get(file_key)).is_some()
    }
}

/// The key and value of a `-D` flag, if ZooKeeper heeds it.
fn property(flag: &str) -> Option<(&str, &str)> {
    let definition = flag.trim_start_matches(['"', '\'']).strip_prefix("-D")?;
    let (key, value) = definition.split_once('=').unwrap_or((definition, ""));
    PREFIXES.iter().any(|prefix| key.starts_with(prefix)).then_some((key, value))
}

fn short(key: &str) -> &str {
    key.strip_prefix("zookeeper.").unwrap_or(key)
}

/// Those outside comments and outside `CLIENT_JVMFLAGS`, as far as can be told without a shell.
fn properties_in(script: &str) -> Vec<(&str, &str)> {
    let (mut properties, mut is_for_clients) = (Vec::new(), false);
    // The quote that is open, which may span lines.
    let mut quote = None;
    for line in script.lines() {
        for word in line.split_ascii_whitespace().flat_map(|word| word.split(';')) {
            if quote.is_none() && word.starts_with('#') {
                break;
            }
            if quote.is_none() && word != "\\" {
                is_for_clients = word.starts_with("CLIENT_JVMFLAGS");
            }
            for mark in word.chars().filter(|mark| matches!(mark, '"' | '\'')) {
                quote = quote.map_or(Some(mark), |open| (open != mark).then_some(open));
            }
            let found = word.match_indices("-D").find_map(|(at, _)| property(&word[at..]));
            let found = found.filter(|_| !is_for_clients);
            properties.extend(found.map(|(k, v)| (printable(k), v.trim_matches(['"', '\'']))));
        }
    }
    properties
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_read_without_its_comments_and_client_flags() {
        let script = "# it's -Dzookeeper.a=1\r\n\
                      export CLIENT_JVMFLAGS=\"-Dzookeeper.b=2\r\n -Dzookeeper.c=3\"\r\n\
                      CLIENT_JVMFLAGS=\"-Xmx1g\";JVMFLAGS=-Djute.d=4 # -Dzookeeper.e=5\r\n\
                      SERVER_JVMFLAGS='-Xmx1g -Dfile.encoding=x \\\r\n -Dzookeeper.f=$F'";
        assert_eq!(properties_in(script), [("jute.d", "4"), ("zookeeper.f", "$F")]);
    }
}
