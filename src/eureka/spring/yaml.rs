//! YAML, flattened into properties as Spring does it: `a.b[0].c`.

use std::collections::{HashMap, HashSet};

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::placeholders::is_maven_token;
use crate::config::file::{LineError, NOT_UTF8};
use crate::config::properties::Property;

const MAX_DEPTH: usize = 32;
/// Bounds the copying that aliases and long keys cause.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// A node's scalars. Each key is the way to it from the node, such as `.b[0]`.
type Leaves = Vec<Property>;

/// The properties of each document in `text`.
pub fn parse(text: &str) -> Result<Vec<Vec<Property>>, LineError> {
    if text.contains('\0') {
        return Err((1, NOT_UTF8.into()));
    }
    let text = quote_maven_tokens(text);
    let parser = Parser::new_from_str(&text);
    let mut reader = Reader { parser, line: 1, anchors: HashMap::new(), copied_bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            event => {
                let leaves = reader.node(event, 0)?.into_iter();
                let leaves = leaves.filter(|leaf| !leaf.key.is_empty() || !leaf.value.is_empty());
                let properties = leaves.map(|leaf| match leaf.key.strip_prefix('.') {
                    Some(key) => Ok(Property { key: key.into(), ..leaf }),
                    None => Err((leaf.line, "expected `key: value`".into())),
                });
                documents.push(properties.collect::<Result<_, _>>()?);
            }
        }
    }
}

/// A project's sources may have `version: @project.version@`, which is not YAML until Maven has
/// filled it in. Such a value stops the start only if it is needed.
fn quote_maven_tokens(text: &str) -> String {
    let quote = |line: &str| {
        let (key, value) = line.split_once(": ")?;
        let token = value.split(" #").next()?.trim();
        is_maven_token(token).then(|| format!("{key}: '{token}'\n"))
    };
    text.split_inclusive('\n').map(|line| quote(line).unwrap_or_else(|| line.into())).collect()
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    /// The line of the last event.
    line: usize,
    anchors: HashMap<usize, Leaves>,
    copied_bytes: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, LineError> {
        let (event, marker) = self.parser.next_token().map_err(|error| {
            // What follows a colon is quoted from the file.
            let problem = error.info().split(": ").next().unwrap_or_default();
            (error.marker().line(), format!("not valid YAML: {problem}"))
        })?;
        self.line = marker.line();
        Ok(event)
    }

    fn error(&self, problem: &str) -> LineError {
        (self.line, problem.into())
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Leaves, LineError> {
        if depth > MAX_DEPTH {
            return Err(self.error("nested too deeply"));
        }
        let (leaves, anchor) = match event {
            // As pasted from a web page. YAML would take the key for part of a value.
            Event::Scalar(text, TScalarStyle::Plain, ..) if text.contains(":\u{a0}") => {
                return Err(self.error("a colon is followed by a no-break space"));
            }
            Event::Scalar(mut value, style, anchor, _) => {
                if style == TScalarStyle::Plain && ["~", "null", "Null", "NULL"].contains(&&*value)
                {
                    value.clear();
                }
                (vec![Property { line: self.line, key: String::new(), value }], anchor)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(depth + 1)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth + 1)?, anchor),
            Event::Alias(anchor) => {
                let leaves = self.anchors.get(&anchor).cloned();
                (leaves.ok_or_else(|| self.error("an alias is inside its own anchor"))?, 0)
            }
            _ => return Err(self.error("expected a value")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, leaves.clone());
        }
        Ok(leaves)
    }

    /// Reads a node, and puts `step` before its keys.
    fn child(&mut self, step: &str, event: Event, depth: usize) -> Result<Leaves, LineError> {
        let mut leaves = self.node(event, depth)?;
        for leaf in &mut leaves {
            leaf.key.insert_str(0, step);
            self.copied_bytes += size_of::<Property>() + leaf.key.len() + leaf.value.len();
            if self.copied_bytes > MAX_COPIED_BYTES {
                return Err(self.error("too large once its keys and aliases are expanded"));
            }
        }
        Ok(leaves)
    }

    fn sequence(&mut self, depth: usize) -> Result<Leaves, LineError> {
        let mut leaves = Vec::new();
        for index in 0_usize.. {
            match self.next()? {
                Event::SequenceEnd => break,
                event => leaves.extend(self.child(&format!("[{index}]"), event, depth)?),
            }
        }
        Ok(leaves)
    }

    fn mapping(&mut self, depth: usize) -> Result<Leaves, LineError> {
        let (mut keys, mut own, mut merged) = (HashSet::new(), Vec::new(), Vec::new());
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, ..) => key,
                _ => return Err(self.error("a key must be plain text")),
            };
            if !keys.insert(key.clone()) {
                return Err(self.error("this key is already in its mapping"));
            }
            match (key.as_str(), self.next()?) {
                ("<<", event) => merged = self.child("", event, depth)?,
                (_, event) => own.extend(self.child(&format!(".{key}"), event, depth)?),
            }
        }
        Ok(merge(merged, &keys).chain(own).collect())
    }
}

/// What `<<: *a` or `<<: [*a, *b]` adds to a mapping. A key belongs, with all below it, to the
/// mapping itself or else to the first that has it.
fn merge(leaves: Leaves, own_keys: &HashSet<String>) -> impl Iterator<Item = Property> {
    let mut owners = HashMap::new();
    leaves.into_iter().filter_map(move |leaf| {
        let (index, path) = leaf.key.split_once('.')?;
        let key = path.split(['.', '[']).next()?;
        let owner = owners.entry(key.to_owned()).or_insert_with(|| index.to_owned());
        let is_kept = owner == index && !own_keys.contains(key);
        is_kept.then(|| Property { key: format!(".{path}"), ..leaf })
    })
}
