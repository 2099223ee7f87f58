use std::collections::BTreeMap;

use crate::config::catalogue::{Treatment, names, treatment};

/// The names in the first column of the table, where `a.*` is the code's `a.`.
fn documented() -> BTreeMap<String, Treatment> {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md"));
    let mut documented = BTreeMap::new();
    for row in page.unwrap().lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let treatment = match cells[2] {
            "honoured" => Treatment::Honoured,
            "ignored" => Treatment::Ignored,
            "refused" => Treatment::Refused,
            other => panic!("{other:?} is no treatment"),
        };
        for name in cells[1].split('`').skip(1).step_by(2) {
            let earlier = documented.insert(name.trim_end_matches('*').into(), treatment);
            assert_eq!(earlier, None, "{name} is listed twice");
        }
    }
    documented
}

#[test]
fn the_table_in_the_docs_lists_every_setting_as_it_is_treated() {
    let mut documented = documented();
    for (name, listed) in names() {
        assert_eq!(treatment(name), Some(listed), "another name hides {name}");
        assert_eq!(documented.remove(name), Some(listed), "{name} in docs/settings.md");
    }
    assert_eq!(documented, BTreeMap::new(), "these are only in docs/settings.md");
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
        assert_eq!(crate::config::catalogue::suggestion(key).as_deref(), name);
    }
}

#[test]
fn without_autocreate_the_directories_must_exist() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path().display();
    let load = |line| {
        super::load(format!("clientPort=1\ndataDir={here}\ndatadir.autocreate=false\n{line}"))
    };
    assert!(load(String::new()).is_ok());
    for key in ["dataDir", "dataLogDir"] {
        let error = load(format!("{key}={here}/absent")).unwrap_err();
        assert!(error.contains("absent is not a directory"), "{error}");
    }
}
