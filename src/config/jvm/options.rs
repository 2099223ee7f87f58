//! The variables and files that a JVM gets its options from.

use std::path::Path;

use crate::config::file::{self, NOT_UTF8};
use crate::error::{Error, Result};

pub const OPTIONS_FILE: &str = "-XX:VMOptionsFile=";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    ZooKeeper,
    Eureka,
}

/// How text is divided into options.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    /// At spaces, as a shell divides a variable. A quote is a character like any other.
    Spaces,
    /// At spaces outside quotes, which are removed.
    Quotes,
    /// Like `Quotes`, with `#` comments, and with backslash escapes inside quotes.
    ArgumentFile,
}

const BOTH: &[Program] = &[Program::ZooKeeper, Program::Eureka];
const ZOOKEEPER: &[Program] = &[Program::ZooKeeper];
const EUREKA: &[Program] = &[Program::Eureka];

/// From the weakest to the strongest, which is the order in which the JVM meets their options.
const VARIABLES: &[(&str, Syntax, &[Program])] = &[
    // The JVM and its launcher put these before the command line.
    ("JAVA_TOOL_OPTIONS", Syntax::Quotes, BOTH),
    ("IBM_JAVA_OPTIONS", Syntax::Quotes, BOTH),
    ("OPENJ9_JAVA_OPTIONS", Syntax::Quotes, BOTH),
    ("JDK_JAVA_OPTIONS", Syntax::Quotes, BOTH),
    // Start scripts and container images of many kinds.
    ("JAVA_OPTIONS", Syntax::Quotes, BOTH),
    ("JAVA_OPTS", Syntax::Quotes, BOTH),
    ("JAVA_OPTS_APPEND", Syntax::Quotes, BOTH),
    ("JVM_OPTS", Syntax::Quotes, BOTH),
    // Tomcat, which Netflix's server runs in.
    ("CATALINA_OPTS", Syntax::Quotes, EUREKA),
    // Kafka's zookeeper-server-start.sh.
    ("KAFKA_HEAP_OPTS", Syntax::Spaces, ZOOKEEPER),
    ("KAFKA_JVM_PERFORMANCE_OPTS", Syntax::Spaces, ZOOKEEPER),
    ("KAFKA_GC_LOG_OPTS", Syntax::Spaces, ZOOKEEPER),
    ("KAFKA_JMX_OPTS", Syntax::Spaces, ZOOKEEPER),
    ("KAFKA_LOG4J_OPTS", Syntax::Spaces, ZOOKEEPER),
    ("KAFKA_OPTS", Syntax::Spaces, ZOOKEEPER),
    ("EXTRA_ARGS", Syntax::Spaces, ZOOKEEPER),
    // zkServer.sh.
    ("SERVER_JVMFLAGS", Syntax::Spaces, ZOOKEEPER),
    ("JVMFLAGS", Syntax::Spaces, ZOOKEEPER),
    // The JVM puts this after the command line.
    ("_JAVA_OPTIONS", Syntax::Quotes, BOTH),
];

/// The options in one variable, and in the files that it names.
pub struct Options {
    pub variable: &'static str,
    pub words: Vec<String>,
}

/// The options that `program`'s JVM would get from `variables`, weakest first.
pub fn read(variables: &[(String, String)], program: Program) -> Result<Vec<Options>> {
    let mut all = Vec::new();
    for &(variable, syntax, programs) in VARIABLES {
        if let Some(text) = value_of(variables, variable).filter(|_| programs.contains(&program)) {
            let words = expand(text, syntax);
            let words = words.map_err(|error| Error::Config(format!("{variable}: {error}")))?;
            all.push(Options { variable, words });
        }
    }
    Ok(all)
}

pub fn value_of<'a>(variables: &'a [(String, String)], name: &str) -> Option<&'a str> {
    variables.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
}

/// The key and value of a `-D` option.
pub fn definition(word: &str) -> Option<(&str, &str)> {
    let definition = word.trim_start_matches(['"', '\'']).strip_prefix("-D")?;
    Some(definition.split_once('=').unwrap_or((definition, "")))
}

/// The launcher expands each `@FILE`, and then the JVM expands each options file. Neither kind of
/// file can name another of its kind.
fn expand(text: &str, syntax: Syntax) -> Result<Vec<String>> {
    let words = split(text, syntax).map_err(Error::Config)?;
    let words = replace_files(words, Syntax::ArgumentFile, |word| {
        word.strip_prefix('@').filter(|path| !path.is_empty() && !path.starts_with('@'))
    })?;
    replace_files(words, Syntax::Quotes, |word| word.strip_prefix(OPTIONS_FILE))
}

fn replace_files(
    words: Vec<String>,
    syntax: Syntax,
    path_in: fn(&str) -> Option<&str>,
) -> Result<Vec<String>> {
    let mut replaced = Vec::new();
    for word in words {
        match path_in(&word) {
            Some(path) => replaced.extend(file::parse(Path::new(path), |text| {
                split(text, syntax).map_err(|problem| (1, problem))
            })?),
            None => replaced.push(word),
        }
    }
    Ok(replaced)
}

fn split(text: &str, syntax: Syntax) -> Result<Vec<String>, String> {
    if text.contains('\0') {
        return Err(NOT_UTF8.into());
    }
    let is_file = syntax == Syntax::ArgumentFile;
    let is_line_end = |character: &char| matches!(character, '\r' | '\n');
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match (quote, character) {
            // A line's end closes a quote.
            (Some(_), '\r' | '\n') if is_file => {
                quote = None;
                words.push(std::mem::take(&mut word));
            }
            (Some(_), '\\') if is_file => match characters.next() {
                Some('\r' | '\n') => {
                    while characters.next_if(char::is_ascii_whitespace).is_some() {}
                }
                Some('n') => word.push('\n'),
                Some('r') => word.push('\r'),
                Some('t') => word.push('\t'),
                Some('f') => word.push('\x0c'),
                other => word.extend(other),
            },
            (Some(open), _) if character == open => quote = None,
            (None, '"' | '\'') if syntax != Syntax::Spaces => quote = Some(character),
            (None, '#') if is_file => while characters.next_if(|it| !is_line_end(it)).is_some() {},
            (None, _) if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    if quote.is_some() && !is_file {
        return Err("a quote is not closed".into());
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_count_only_where_the_jvm_or_the_script_reads_them() {
        let text = " -Da='x y'\t\"-Db=it's\" -Dc=#\\ ";
        assert_eq!(split(text, Syntax::Quotes).unwrap(), ["-Da=x y", "-Db=it's", "-Dc=#\\"]);
        assert_eq!(split(text, Syntax::Spaces).unwrap()[..2], ["-Da='x", "y'"]);
        assert_eq!(split("-Da='x", Syntax::Quotes).unwrap_err(), "a quote is not closed");
    }

    #[test]
    fn an_argument_file_has_comments_escapes_and_continued_lines() {
        let text = "# it's -Da=1\r\n-Db=\"x\\\r\n   #y\\t\\\\\" # -Dc=3\n-Dd='open\n-De=C:\\z";
        let words = split(text, Syntax::ArgumentFile).unwrap();
        assert_eq!(words, ["-Db=x#y\t\\", "-Dd=open", "-De=C:\\z"]);
    }

    #[test]
    fn a_file_is_expanded_in_its_place() {
        let directory = tempfile::tempdir().unwrap();
        let [arguments, options] = ["a", "o"].map(|name| directory.path().join(name));
        std::fs::write(&options, "\u{feff}-Db='2 2'\r\n").unwrap();
        std::fs::write(&arguments, format!("{OPTIONS_FILE}{} -Dc=3", options.display())).unwrap();
        let words = expand(&format!("-Da=1 @{} @@d", arguments.display()), Syntax::Spaces);
        assert_eq!(words.unwrap(), ["-Da=1", "-Db=2 2", "-Dc=3", "@@d"]);
    }
}
