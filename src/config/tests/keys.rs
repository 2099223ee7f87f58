use std::collections::BTreeSet;

use crate::config::keys::{Treatment, names, treatment};

/// A test in `cli::topics` checks the rows of the honoured settings in full.
#[test]
fn the_settings_page_lists_every_key_as_it_is_treated() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    let page = std::fs::read_to_string(page).unwrap().replace("`server.N`", "`server.*`");
    let (honoured, rest) = page.split_once("\n## Refused settings").unwrap();
    let (refused, ignored) = rest.split_once("\n## Ignored settings").unwrap();
    for (name, listed) in names() {
        assert_eq!(treatment(name), Some(listed), "another name hides {name}");
        let section = match listed {
            Treatment::Honoured => honoured,
            Treatment::Refused => refused,
            Treatment::Ignored => ignored,
        };
        assert!(quoted_in(section).contains(name), "docs/settings.md should list {name}");
    }
    let first_cells = refused.lines().filter_map(|row| row.split('|').nth(1)).collect::<String>();
    for (text, listed) in [(&*first_cells, Treatment::Refused), (ignored, Treatment::Ignored)] {
        for name in quoted_in(text) {
            assert_eq!(treatment(name), Some(listed), "{name} in docs/settings.md");
        }
    }
}

/// The words in backticks. The page's `a.*` is the code's `a.`.
fn quoted_in(text: &str) -> BTreeSet<&str> {
    text.split('`').skip(1).step_by(2).map(|name| name.trim_end_matches('*')).collect()
}

#[cfg(feature = "suggestions")]
#[test]
fn only_a_near_miss_gets_a_suggestion() {
    for (key, name) in [
        ("dataDri", Some("dataDir")),
        ("client_port", Some("clientPort")),
        ("sever.2", Some("server.2")),
        ("ssl.keystore.pasword", Some("ssl.keyStore.password")),
        ("colour", None),
        ("", None),
    ] {
        assert_eq!(crate::config::keys::suggestion(key).as_deref(), name);
    }
}
