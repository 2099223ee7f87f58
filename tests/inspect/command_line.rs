//! Naming the directory, and behaving well in a pipeline and on a terminal.

use std::process::Stdio;
use std::{fs, io};

use tempfile::tempdir;

use crate::directory::{Directory, inspect_in, set_acl};
use crate::support::assert_contains;
use crate::support::process::{Paddock, paddock};
use crate::support::request::Request;

const COMMANDS: [&str; 5] = ["verify", "log", "tree", "du", "repair"];

#[test]
fn the_directory_can_be_named_in_several_ways() {
    let home = tempdir().unwrap();
    let mut serve = paddock("serve --port 0 --data-log-dir logs");
    let mut server = Paddock::start(serve.current_dir(&home));
    server.client().run(Request::create("/a", b""));
    server.crash();
    let config = "clientPort=2181\ndataDir=paddock-data\ndataLogDir=logs\n";
    fs::write(home.path().join("zoo.cfg"), config).unwrap();
    for (within, flags) in [
        ("", "--data-log-dir logs"),
        ("", "--data-dir paddock-data --data-log-dir logs"),
        ("", "paddock-data/version-2/ --data-log-dir logs/version-2"),
        ("", "--config zoo.cfg"),
        ("paddock-data", "version-2 --data-log-dir ../logs"),
        ("paddock-data/version-2", ". --data-log-dir ../../logs"),
    ] {
        let outcome = inspect_in(&home.path().join(within), &format!("verify --json {flags}"));
        assert_eq!(outcome.succeeded().column("zxid"), "0x2", "with {flags}");
    }
    inspect_in(home.path(), "log").failed("--data-log-dir");
    inspect_in(home.path(), "repair").failed("give --data-log-dir");
}

#[test]
fn no_command_creates_a_directory() {
    let home = tempdir().unwrap();
    for command in COMMANDS.into_iter().chain(["repair --apply", "tree --export copy"]) {
        inspect_in(home.path(), command).failed("cannot open paddock-data");
        inspect_in(home.path(), &format!("{command} .")).failed("has no version-2 folder");
    }
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
}

#[test]
fn help_succeeds_and_mistakes_exit_with_2() {
    let home = tempdir().unwrap();
    for command in COMMANDS {
        assert_contains(&inspect_in(home.path(), "--help").succeeded().stdout, command);
        let help = inspect_in(home.path(), &format!("{command} --help")).succeeded().stdout;
        assert_contains(&help, "--data-log-dir");
    }
    for args in ["", "dump", "tree a b", "tree --zxid 1f", "du --path a", "log --from 2 --to 1"] {
        let outcome = inspect_in(home.path(), args);
        assert_eq!((outcome.code, outcome.stdout.as_str()), (2, ""), "{outcome:?}");
    }
}

#[test]
#[cfg(feature = "suggestions")]
fn a_mistyped_command_gets_a_suggestion() {
    assert_contains(&inspect_in(tempdir().unwrap().path(), "verfy").stderr, "did you mean verify?");
}

#[test]
fn a_closed_pipe_ends_quietly_and_leaves_the_verdict() {
    let directory = Directory::with_three_logs();
    let into_closed_pipe = |command: &str| {
        let (_, writer) = io::pipe().unwrap();
        let mut inspect = paddock(&format!("inspect {command}"));
        let output = inspect.arg(directory.path()).stdout(Stdio::from(writer)).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    for command in COMMANDS {
        assert_eq!(into_closed_pipe(command), (0, String::new()));
    }
    directory.corrupt("log.5", "value-5");
    let codes = ["verify", "repair --apply", "verify"].map(|command| into_closed_pipe(command).0);
    assert_eq!(codes, [1, 0, 0]);
}

#[test]
fn no_control_code_reaches_the_output() {
    let data = "\x1b[2J\r\x7f\u{9b}\u{202e}\u{e0001}";
    let directory = Directory::after(|client| {
        client.run(Request::create("/a\u{202e}", data.as_bytes()));
        client.run(set_acl("/a\u{202e}", "\x1b]0;title\x07:hash"));
    });
    for command in ["log", "tree", "du", "log --json", "tree --json", "du --json"] {
        let text = directory.inspect(command).succeeded().stdout;
        assert!(text.chars().all(|character| matches!(character, ' '..='~' | '\n')), "{text:?}");
    }
    assert_eq!(directory.inspect("log --json").column("data"), data);
}
