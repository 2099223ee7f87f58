//! The shell scripts that give ZooKeeper its options.
//!
//! Paddock never runs them. It only looks in them for settings that it was not given, and then
//! stops the start, since such a setting may protect a port.

use std::io::ErrorKind;
use std::path::Path;

use super::options::{OPTIONS_FILE, value_of};
use super::{property, without_prefix};
use crate::config::Settings;
use crate::config::auth::{SUPER_DIGEST, SUPER_DIGEST_FILE};
use crate::config::file::{self, NOT_UTF8};
use crate::config::keys::{Treatment, treatment};
use crate::config::properties::printable;
use crate::config::secrets::is_secret;
use crate::error::{Error, Result};

/// The two that `zkServer.sh` runs, and the one that Debian's service runs.
const SCRIPTS: [&str; 3] = ["java.env", "zookeeper-env.sh", "environment"];

impl Settings {
    /// Fails if a script beside the `zoo.cfg`, or in `ZOOCFGDIR`, may give ZooKeeper a setting that
    /// these lack.
    pub fn check_scripts(&self, variables: &[(String, String)]) -> Result {
        let Some(zoo_cfg) = &self.file else { return Ok(()) };
        let stated = value_of(variables, "ZOOCFGDIR").map(Path::new);
        let has_flags =
            ["SERVER_JVMFLAGS", "JVMFLAGS"].iter().any(|name| value_of(variables, name).is_some());
        for directory in zoo_cfg.parent().into_iter().chain(stated) {
            for script in SCRIPTS.map(|name| directory.join(name)) {
                self.check_script(&script, has_flags)?;
            }
        }
        Ok(())
    }

    /// `has_flags` is whether the user has set one of the variables that the script is to set.
    fn check_script(&self, script: &Path, has_flags: bool) -> Result {
        let text = file::parse(script, |text| {
            if text.contains('\0') { Err((1, NOT_UTF8.into())) } else { Ok(text.to_owned()) }
        });
        let text = match text {
            Err(Error::File { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) =>
            {
                return Ok(());
            }
            text => text?,
        };
        let flags = self.missing_flags(&text);
        let problem = if !flags.is_empty() {
            format!(
                "has settings that Paddock was not given, and Paddock does not run it; pass these \
                 on the command line or in SERVER_JVMFLAGS: {}",
                flags.join(" "),
            )
        } else if reads_other_files(&text) && !has_flags {
            "reads other files, which may have settings, and Paddock does not run it; put their \
             settings in SERVER_JVMFLAGS, or set that to nothing if they have none"
                .into()
        } else {
            return Ok(());
        };
        Err(Error::Config(format!("{} {problem}", script.display())))
    }

    /// The `-D` options in `script` that these settings lack, with values that are safe to show.
    fn missing_flags(&self, script: &str) -> Vec<String> {
        let mut flags = Vec::new();
        for (key, value) in properties_in(script) {
            let treatment = treatment(without_prefix(key));
            if treatment == Some(Treatment::Ignored) || self.is_given(without_prefix(key)) {
                continue;
            }
            // Of a key that is not known, there is no telling whether it is secret.
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:,".contains(&byte);
            let can_show = treatment.is_some() && !is_secret(key) && value.bytes().all(is_plain);
            let value = if can_show && !value.is_empty() { value } else { "..." };
            flags.push(format!("-D{key}={value}"));
        }
        flags.sort();
        flags.dedup();
        flags
    }

    /// Whether `key` is set, either itself or by the key that names a file with its secret.
    fn is_given(&self, key: &str) -> bool {
        let path_key = format!("{key}Path");
        let file_key = if key == SUPER_DIGEST { SUPER_DIGEST_FILE } else { &path_key };
        self.get(key).or(self.get(file_key)).is_some()
    }
}

/// Whether `script` runs another script, or names a file of options for the JVM.
fn reads_other_files(script: &str) -> bool {
    script.lines().any(|line| {
        let words = line.split([' ', '\t', ';', '"', '\'']).filter(|word| !word.is_empty());
        let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
        let starts_command = |word: &str| ["&&", "||", "then", "do"].contains(&word);
        words.iter().enumerate().any(|(index, word)| {
            let is_command = index == 0 || starts_command(words[index - 1]);
            is_command && [".", "source"].contains(word)
                || word.starts_with('@')
                || word.contains("=@")
                || word.contains(OPTIONS_FILE)
        })
    })
}

/// ZooKeeper's properties in `script`, outside comments and `CLIENT_JVMFLAGS`, as far as can be
/// told without a shell.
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

    #[test]
    fn a_script_that_reads_other_files_is_told_from_one_that_does_not() {
        for script in [". /etc/x", "[ -f x ] && source x", "A=\"@x\"", "A=-XX:VMOptionsFile=x"] {
            assert!(reads_other_files(script), "{script}");
        }
        assert!(!reads_other_files("# . x\ncd .\nA=\"-Xmx1g $@\" # ann@example.org"));
    }
}
