//! Reads the documents at a list of locations, and all that they import.
//!
//! This follows Spring's two phases, since they decide which file wins. The first reads what needs
//! no profile, and the second the rest. Each goes from the strongest source to the weakest, and a
//! source that is named again keeps its first place.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::locations::{File, Location, Resolver};
use crate::config::jvm::options::value_of;
use crate::error::{Error, Result};
use crate::eureka::spring::documents::{self, Document, may_exist};
use crate::eureka::spring::layers::{Entry, Layers, Origin};
use crate::eureka::spring::profiles;

pub const IMPORT: &str = "spring.config.import";

const MAX_SOURCES: usize = 256;

/// Locations that rank together: every profile's file in one beats the plain files in all.
pub type Group = Vec<Location>;

/// A location that Paddock cannot read.
pub struct Remote {
    pub scheme: String,
    pub named_by: Entry,
}

/// A document or a group of locations, with what it imports. Each list is strongest first, and
/// beats the document itself.
#[derive(Default)]
struct Node {
    document: Option<Document>,
    /// What its relative imports start from.
    directories: Vec<PathBuf>,
    /// The locations that it imports. `None` until the document is known to apply.
    imports: Option<Vec<Group>>,
    /// Whether it is in a file such as `NAME-PROFILE.yml`, and has yet to be raised for that.
    is_in_profile_file: bool,
    /// The documents imported in the second phase. They beat those of `first_phase`.
    second_phase: Vec<Node>,
    first_phase: Vec<Node>,
}

impl Node {
    /// Adds the documents that apply to `documents`, weakest first.
    fn flatten(self, mut is_profile_specific: bool, documents: &mut Vec<Document>) {
        if self.imports.is_none() {
            return;
        }
        if let Some(mut document) = self.document {
            is_profile_specific |= document.is_profile_specific;
            document.is_profile_specific = is_profile_specific;
            documents.push(document);
        }
        for child in self.second_phase.into_iter().chain(self.first_phase).rev() {
            child.flatten(is_profile_specific, documents);
        }
    }
}

pub struct Reader<'a> {
    pub resolver: Resolver<'a>,
    /// The active profiles, or `None` until they are known.
    profiles: Option<&'a [String]>,
    /// The sources that were read: each a resolved path, or `$NAME` for a variable.
    seen: HashSet<PathBuf>,
    /// Their names, as they were written.
    pub sources: Vec<String>,
    pub remotes: Vec<Remote>,
}

impl<'a> Reader<'a> {
    pub fn new(resolver: Resolver<'a>, profiles: Option<&'a [String]>) -> Self {
        Self { resolver, profiles, seen: HashSet::new(), sources: Vec::new(), remotes: Vec::new() }
    }

    /// The locations that `entry` lists, with a group for each item between commas.
    pub fn groups(
        &mut self,
        entry: Option<&Entry>,
        importer: &[PathBuf],
        layers: &Layers,
    ) -> Result<Vec<Group>> {
        let Some(entry) = entry else { return Ok(Vec::new()) };
        let mut groups = Vec::new();
        for text in layers.list(Some(entry))? {
            let group = self.resolver.resolve(&text, importer).map_err(|why| entry.error(why))?;
            for location in &group {
                if let Location::Remote { scheme } = location {
                    self.remotes.push(Remote { scheme: scheme.clone(), named_by: entry.clone() });
                }
            }
            groups.push(group);
        }
        Ok(groups)
    }

    /// The documents that apply. Both `groups` and the result are weakest first.
    pub fn read(&mut self, groups: Vec<Group>, layers: &Layers) -> Result<Vec<Document>> {
        // What is known so far, for the placeholders in imports.
        let mut known = layers.clone();
        let root = |group| Node { imports: Some(vec![group]), ..Node::default() };
        let mut roots: Vec<_> = groups.into_iter().rev().map(root).collect();
        for root in &mut roots {
            self.first_phase(root, &mut known)?;
        }
        if let Some(profiles) = self.profiles {
            for root in &mut roots {
                self.second_phase(root, profiles, &mut known)?;
            }
        }
        let mut documents = Vec::new();
        for root in roots.into_iter().rev() {
            root.flatten(false, &mut documents);
        }
        Ok(documents)
    }

    fn first_phase(&mut self, node: &mut Node, known: &mut Layers) -> Result {
        let Some(imports) = &node.imports else { return Ok(()) };
        node.first_phase = self.read_groups(imports, &[])?;
        self.activate(&mut node.first_phase, None, known)?;
        node.first_phase.iter_mut().try_for_each(|child| self.first_phase(child, known))
    }

    fn second_phase(&mut self, node: &mut Node, profiles: &[String], known: &mut Layers) -> Result {
        let Some(imports) = &node.imports else { return Ok(()) };
        self.activate(&mut node.first_phase, Some(profiles), known)?;
        for child in &mut node.first_phase {
            self.second_phase(child, profiles, known)?;
            // A profile's file beats the file that imports it, and all that rank with that one.
            let raised = child.second_phase.extract_if(.., |it| it.is_in_profile_file);
            node.second_phase.extend(raised.map(|mut it| {
                it.is_in_profile_file = false;
                it
            }));
        }
        let mut own = self.read_groups(imports, profiles)?;
        self.activate(&mut own, Some(profiles), known)?;
        own.iter_mut().try_for_each(|child| self.second_phase(child, profiles, known))?;
        node.second_phase.extend(own);
        Ok(())
    }

    /// Finds which more of `nodes` apply, and what those import. Without `profiles`, only a
    /// document that sets no condition on them applies.
    fn activate(
        &mut self,
        nodes: &mut [Node],
        profiles: Option<&[String]>,
        known: &mut Layers,
    ) -> Result {
        let mut activated = Vec::new();
        for Node { document, directories, imports, .. } in nodes {
            let Some(document) = document.as_mut().filter(|_| imports.is_none()) else { continue };
            let selection = profiles::selects(document, profiles.unwrap_or_default(), known)?;
            document.is_profile_specific |= selection.is_some();
            if selection.is_none_or(|is_selected| is_selected && profiles.is_some()) {
                activated.push((&*document, &*directories, imports));
            }
        }
        // What the first phase reads is mostly weaker than what is known, and the second stronger.
        if profiles.is_some() {
            for (document, ..) in activated.iter().rev() {
                document.add_to(known, Origin::File);
            }
        } else {
            for (document, ..) in &activated {
                document.add_missing_to(known);
            }
        }
        for (document, directories, imports) in activated {
            *imports = Some(self.imports_of(document, directories, known)?);
        }
        Ok(())
    }

    /// The locations that `document` imports. `-Dspring.config.import=` turns every import off.
    fn imports_of(
        &mut self,
        document: &Document,
        directories: &[PathBuf],
        layers: &Layers,
    ) -> Result<Vec<Group>> {
        let is_waiver =
            |entry: &Entry| entry.origin == Origin::Definition && entry.value.is_empty();
        if layers.find(IMPORT).is_some_and(is_waiver) {
            return Ok(Vec::new());
        }
        let own = document.to_layers();
        self.groups(own.find(IMPORT), directories, layers)
    }

    /// The documents in `groups` that have not been read yet, strongest first.
    fn read_groups(&mut self, groups: &[Group], profiles: &[String]) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let profiles = profiles.iter().rev().map(|name| Some(name.as_str())).chain([None]);
        for group in groups.iter().rev() {
            for profile in profiles.clone() {
                for location in group.iter().rev() {
                    for mut document in self.read_location(location, profile)? {
                        document.is_profile_specific = profile.is_some();
                        nodes.push(Node {
                            document: Some(document),
                            directories: location.directories(),
                            is_in_profile_file: profile.is_some(),
                            ..Node::default()
                        });
                    }
                }
            }
        }
        Ok(nodes)
    }

    /// The documents at `location` for `profile` that have not been read yet, strongest first.
    fn read_location(
        &mut self,
        location: &Location,
        profile: Option<&str>,
    ) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        for File { path, extension } in location.files(profile).iter().rev() {
            if self.is_new_path(path)? {
                documents.extend(documents::from_file_as(path, *extension)?.into_iter().rev());
            }
        }
        if profile.is_some() {
            return Ok(documents);
        }
        if let Location::Tree(path) = location
            && self.is_new_path(path)?
        {
            documents.push(documents::from_tree(path)?);
        }
        if let Location::Variable { name, extension } = location
            && let Some(text) = value_of(self.resolver.variables, name)
            && self.is_new(format!("${name}").into(), format!("${name}"))?
        {
            documents.extend(documents::from_variable(name, text, extension)?.into_iter().rev());
        }
        Ok(documents)
    }

    pub fn has_read(&self, path: &Path) -> bool {
        self.seen.contains(&resolved(path))
    }

    fn is_new_path(&mut self, path: &Path) -> Result<bool> {
        Ok(may_exist(path) && self.is_new(resolved(path), path.display().to_string())?)
    }

    /// Records `source` as read, and returns whether this is the first time.
    fn is_new(&mut self, source: PathBuf, name: String) -> Result<bool> {
        if !self.seen.insert(source) {
            return Ok(false);
        }
        if self.seen.len() > MAX_SOURCES {
            return Err(Error::Config(format!(
                "{name}: there are over {MAX_SOURCES} config files"
            )));
        }
        self.sources.push(name);
        Ok(true)
    }
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}
