//! Sorts the flags of `paddock serve` into ZooKeeper's settings and Eureka's, and refuses flags
//! that contradict each other.

use std::collections::BTreeSet;
use std::ffi::OsString;

use getopts::Matches;

use super::{Exit, flag_value, topics};
use crate::config::{Settings, is_eureka_key, is_secret, printable};
use crate::membership::MemberId;
use crate::runtime::settings::Sources;

/// The flags, together with the process's environment.
pub fn sources(matches: &Matches) -> Result<Sources, Exit> {
    refuse_stray_word(matches)?;
    let eureka_flag = first_eureka_flag(matches);
    if let Some(flag) = &eureka_flag {
        check_eureka_flags(matches, flag)?;
    }
    // A password that is not UTF-8 must be refused later, so its variable is not skipped.
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    Ok(Sources {
        zoo_cfg: matches.opt_str("config").map(Into::into),
        variables: std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect(),
        definitions: matches.opt_strs("D"),
        flags: zookeeper_settings(matches)?,
        #[cfg(feature = "eureka")]
        eureka_flags: crate::eureka::spring::Sources {
            file: matches.opt_str("eureka-config").map(Into::into),
            environment: matches.opt_str("eureka-environment"),
            flags: (topics::SPRING_FLAGS.iter())
                .filter_map(|flag| Some((flag.name, flag.key, matches.opt_str(flag.name)?)))
                .collect(),
            password_file: matches.opt_str("http-password-file").map(Into::into),
            peers: matches.opt_strs("eureka-peer"),
            ..Default::default()
        },
        #[cfg(feature = "eureka")]
        serves_eureka: if matches.opt_present("no-http") {
            Some(false)
        } else {
            eureka_flag.map(|_| true)
        },
    })
}

fn refuse_stray_word(matches: &Matches) -> Result<(), Exit> {
    let Some(word) = matches.free.first() else { return Ok(()) };
    // The word may be the rest of a password that has a space in it, and is then not shown.
    let may_be_secret = matches.opt_present("D")
        || topics::key_flags().any(|flag| is_secret(flag.key) && matches.opt_present(flag.name));
    if !may_be_secret && word.ends_with(".cfg") {
        return Err(Exit::Usage(format!("{word:?} is not a flag; did you mean --config {word}?")));
    }
    let word = if may_be_secret { "a word".into() } else { format!("{word:?}") };
    Err(Exit::Usage(format!("{word} is not a flag, and a command must come first")))
}

/// The first flag or `-D` that asks for the Eureka server.
fn first_eureka_flag(matches: &Matches) -> Option<String> {
    let mut flags = topics::SPRING_FLAGS.iter().chain(topics::EUREKA_FLAGS);
    if let Some(flag) = flags.find(|flag| matches.opt_present(flag.name)) {
        return Some(format!("--{}", flag.name));
    }
    let definition = matches.opt_strs("D").into_iter().find(|text| is_eureka_key(text))?;
    Some(format!("-D{}", printable(&definition)))
}

fn check_eureka_flags(matches: &Matches, first: &str) -> Result<(), Exit> {
    if matches.opt_present("no-http") {
        return Err(Exit::Usage(format!("--no-http cannot go with {first}")));
    }
    if cfg!(not(feature = "eureka")) {
        return Err(Exit::Failed(format!("{first}: this build lacks the eureka feature")));
    }
    for flag in ["port", "bind"] {
        if matches.opt_present(flag) && matches.opt_present("no-zookeeper") {
            return Err(Exit::Usage(format!(
                "--no-zookeeper cannot go with --{flag}; Eureka's flag is --http-{flag}"
            )));
        }
    }
    Ok(())
}

fn zookeeper_settings(matches: &Matches) -> Result<Settings, Exit> {
    let mut settings = Settings::default();
    for flag in topics::key_flags() {
        if let Some(value) = matches.opt_default(flag.name, "true") {
            settings.set(flag.key, &value, format!("--{}", flag.name));
        }
    }
    set_members(&mut settings, matches)?;
    // `--no-http` also closes the ports that a zoo.cfg opens.
    if matches.opt_present("no-http") {
        settings.set("admin.enableServer", "false", "--no-http".into());
        settings.set("metricsProvider.className", "null", "--no-http".into());
    }
    settings.id = flag_value(matches, "id")?;
    settings.without_zookeeper = matches.opt_present("no-zookeeper");
    settings.in_memory = matches.opt_present("in-memory");
    if settings.in_memory && ["data-dir", "data-log-dir"].iter().any(|f| matches.opt_present(f)) {
        return Err(Exit::Usage("--in-memory cannot go with a data directory".into()));
    }
    Ok(settings)
}

fn set_members(settings: &mut Settings, matches: &Matches) -> Result<(), Exit> {
    let mut ids = BTreeSet::new();
    for text in matches.opt_strs("member") {
        let mistake = |why: &str| Exit::Usage(format!("--member {text:?}: {why}"));
        let (id, line) = text.split_once('=').ok_or_else(|| mistake("expected N=HOST:PORT"))?;
        let id = id.strip_prefix("server.").unwrap_or(id).parse::<MemberId>();
        let id = id.map_err(|why| mistake(&why))?;
        if line.contains('=') {
            return Err(mistake("each member takes a --member of its own"));
        }
        if !ids.insert(id) {
            return Err(mistake(&format!("there is already a --member {id}")));
        }
        settings.set_member(id, line);
    }
    Ok(())
}
