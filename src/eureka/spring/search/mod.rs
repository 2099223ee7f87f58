//! Which of Spring's files are read, and in what order.
//!
//! Spring reads files from its jar and from its working directory. Paddock has no jar, so the
//! directory of the file that the user names stands for both. Files choose profiles and profiles
//! choose files, so everything is read again until the profiles stop growing.

mod locations;
mod overlooked;
mod reader;

use std::path::Path;

use super::Sources;
use super::documents::{self, Document, extension_of, stem};
use super::layers::{Layers, Origin};
use super::profiles::{self, Profiles};
use crate::error::{Error, Result};
use locations::{File, Location, Resolver};
use reader::{Group, IMPORT, Reader, Remote};

const NAME: &str = "spring.config.name";
const LOCATION: &str = "spring.config.location";
const ADDITIONAL_LOCATION: &str = "spring.config.additional-location";
const ON_NOT_FOUND: &str = "spring.config.on-not-found";
const BOOTSTRAP_NAME: &str = "spring.cloud.bootstrap.name";
const BOOTSTRAP_LOCATION: &str = "spring.cloud.bootstrap.location";
const BOOTSTRAP_ADDITIONAL_LOCATION: &str = "spring.cloud.bootstrap.additional-location";

/// The keys that say where Spring's files are.
const POINTERS: [&str; 7] = [
    NAME,
    LOCATION,
    ADDITIONAL_LOCATION,
    IMPORT,
    BOOTSTRAP_NAME,
    BOOTSTRAP_LOCATION,
    BOOTSTRAP_ADDITIONAL_LOCATION,
];

const APPLICATION: &str = "application";
const BOOTSTRAP: &str = "bootstrap";

/// Adds Spring's files to `layers`, which has the variables and the other flags.
pub fn read(file: &Path, sources: &Sources, layers: &mut Layers) -> Result {
    let without_flag = layers.clone();
    sources.add_environment(profiles::ACTIVE, layers);
    let search = Search::new(file, sources, layers);
    let mut profiles = search.first_profiles(search.profile.as_deref())?;
    let found = search.read_all(&mut profiles)?;
    let replaced =
        Search::new(file, sources, &without_flag).find_replaced(&search, &found, &profiles);
    // A project may have only its profiles' files. Otherwise the named one must exist.
    if !found.has_profile_file {
        let named = documents::from_file(file)?;
        let is_set = |document: &Document| document.keys().next().is_some();
        // Spring would start on its defaults, but most likely it was given a profile.
        if named.iter().any(is_set)
            && !found.documents().any(is_set)
            && layers.find(profiles::ACTIVE).is_none()
        {
            return Err(Error::Config(format!(
                "{} has settings only for profiles, and none is active; name one, or `default`, \
                 with --eureka-environment",
                file.display()
            )));
        }
    }
    // These keys have no effect in a file, so they are marked before the files are added.
    layers.mark_read(&POINTERS);
    layers.mark_read(&[ON_NOT_FOUND]);
    for document in found.documents() {
        layers.has_overlay |= document.is_profile_specific;
        document.add_to(layers, Origin::File);
    }
    layers.mark_read(&[IMPORT]);
    layers.mark_read(&profiles::SELECTORS);
    check_remotes(&found.remotes, layers)?;
    layers.files = found.sources;
    found.overlooked.or(replaced).map_or(Ok(()), Err)
}

/// Without a Spring file to start from, a key that points to Spring's files stops the start.
/// Reading them would open the port on every interface, at the word of a stray variable.
pub fn refuse_pointers(layers: &Layers) -> Result {
    for key in POINTERS {
        if let Some(entry) = layers.find(key).filter(|entry| !entry.value.trim().is_empty()) {
            return Err(entry.error(format!(
                "Spring's files are read only if --eureka-config names one of them; -D{key}= \
                 starts without them"
            )));
        }
    }
    Ok(())
}

/// Fails if a location is a service, which may hold the password, unless it has been turned off.
fn check_remotes<'a>(remotes: impl IntoIterator<Item = &'a Remote>, layers: &Layers) -> Result {
    for Remote { scheme, named_by } in remotes {
        let waiver = if scheme == "configserver" {
            let key = "spring.cloud.config.enabled";
            if layers.boolean(key)? == Some(false) {
                continue;
            }
            format!("start with -D{key}=false")
        } else {
            "remove this location".into()
        };
        return Err(named_by.error(format!(
            "Paddock cannot read settings from elsewhere, and {scheme}: may have a password for \
             it; copy its settings into a file, and {waiver}"
        )));
    }
    Ok(())
}

/// The documents that are read under one set of profiles. Each list is weakest first.
struct Found {
    bootstrap: Vec<Document>,
    application: Vec<Document>,
    /// The names of the files and variables that were read.
    sources: Vec<String>,
    /// Whether the named file has a sibling for one of the profiles.
    has_profile_file: bool,
    remotes: Vec<Remote>,
    /// The refusal for a file that was not read, but that Spring might have read.
    overlooked: Option<Error>,
}

impl Found {
    fn documents(&self) -> impl Iterator<Item = &Document> {
        self.bootstrap.iter().chain(&self.application)
    }
}

struct Search<'a> {
    /// The file that the user named.
    file: &'a Path,
    /// The two parts of its name, such as `application` and `peer1`.
    name: String,
    profile: Option<String>,
    /// Its directory, or the one above if that is `config`.
    root: &'a Path,
    sources: &'a Sources,
    /// The variables and the flags.
    environment: &'a Layers,
}

impl<'a> Search<'a> {
    fn new(file: &'a Path, sources: &'a Sources, environment: &'a Layers) -> Self {
        let directory = file.parent().unwrap_or(Path::new(""));
        let above = directory.parent().filter(|_| directory.ends_with("config"));
        let stem = stem(file);
        let (name, profile) = match stem.split_once('-') {
            Some((name @ (APPLICATION | BOOTSTRAP), rest)) if profiles::name(rest).is_ok() => {
                (name.into(), Some(rest.into()))
            }
            _ => (stem, None),
        };
        Self { file, name, profile, root: above.unwrap_or(directory), sources, environment }
    }

    /// The profiles that are chosen before any profile's own documents are read.
    fn first_profiles(&self, named: Option<&str>) -> Result<Profiles> {
        let found = self.read(None)?;
        Profiles::new(&found.bootstrap, &found.application, named, self.environment)
    }

    /// Reads the files of `profiles`, and adds the profiles that those ask for.
    fn read_all(&self, profiles: &mut Profiles) -> Result<Found> {
        loop {
            let found = self.read(Some(&profiles.active))?;
            if !profiles.extend_from(found.documents(), self.environment)? {
                return Ok(found);
            }
        }
    }

    /// Reads the bootstrap files and then the application's. While `profiles` is `None`, only the
    /// documents that need no profile are read.
    fn read(&self, profiles: Option<&[String]>) -> Result<Found> {
        let environment = self.environment;
        let mut names = environment.list(environment.find(BOOTSTRAP_NAME))?;
        if names.is_empty() {
            names.push(BOOTSTRAP.into());
        }
        let mut bootstrap_reader = Reader::new(self.resolver(&names)?, profiles);
        let groups = self.bootstrap_groups(&mut bootstrap_reader)?;
        let bootstrap = bootstrap_reader.read(groups, environment)?;

        // The bootstrap files are read first so that they can say where the others are.
        let known = documents::merge(environment, &bootstrap);
        let stated_names = known.list(known.find(NAME))?;
        let (default_names, names) = self.application_names(&stated_names);
        let mut reader = Reader::new(self.resolver(&names)?, profiles);
        let stated_groups = reader.groups(known.find(LOCATION), &[], &known)?;
        let searches_defaults = stated_groups.is_empty();
        let mut groups = vec![self.named_file(false)];
        if searches_defaults {
            groups[0].extend(locations::defaults(self.root, &default_names)?);
        }
        groups.extend(stated_groups);
        groups.extend(reader.groups(known.find(ADDITIONAL_LOCATION), &[], &known)?);
        groups.extend(reader.groups(environment.find(IMPORT), &[], &known)?);
        let application = reader.read(groups, &known)?;

        let overlooked = if searches_defaults {
            let names = [bootstrap_reader.resolver.names, &names].concat();
            let has_read = |path: &Path| bootstrap_reader.has_read(path) || reader.has_read(path);
            self.check_nothing_is_overlooked(&names, profiles.unwrap_or_default(), has_read).err()
        } else {
            None
        };
        let named = [self.named_file(true), self.named_file(false)];
        let mut siblings = profiles.unwrap_or_default().iter().flat_map(|profile| {
            named.iter().flatten().flat_map(move |location| location.files(Some(profile)))
        });
        Ok(Found {
            has_profile_file: siblings.any(|file| file.path.is_file()),
            bootstrap,
            application,
            sources: [bootstrap_reader.sources, reader.sources].concat(),
            remotes: bootstrap_reader.remotes.into_iter().chain(reader.remotes).collect(),
            overlooked,
        })
    }

    fn resolver<'b>(&'b self, names: &'b [String]) -> Result<Resolver<'b>> {
        let on_not_found = self.environment.text(self.environment.find(ON_NOT_FOUND))?;
        Ok(Resolver {
            working_directory: &self.sources.working_directory,
            root: self.root,
            names,
            variables: &self.sources.variables,
            ignores_missing: on_not_found.is_some_and(|word| word.eq_ignore_ascii_case("ignore")),
        })
    }

    /// The named file and its siblings, which are read wherever else Spring is told to look. Empty
    /// if `for_bootstrap` asks for the kind of file that it is not.
    fn named_file(&self, for_bootstrap: bool) -> Group {
        if (self.name == BOOTSTRAP) != for_bootstrap {
            return Vec::new();
        }
        let directories = vec![self.file.parent().unwrap_or(self.root).to_owned()];
        // A profile's file is reached through its profile, so that it ranks as one.
        let extension = self.file.extension().unwrap_or_default().display();
        let path = self.file.with_file_name(format!("{}.{extension}", self.name));
        let (name, profiles_only) = (stem(self.file), self.profile.is_some());
        let plain = Location::File(File { extension: extension_of(&path), path });
        vec![plain, Location::Named { directories, name, profiles_only }]
    }

    fn bootstrap_groups(&self, reader: &mut Reader) -> Result<Vec<Group>> {
        let layers = self.environment;
        let mut groups = vec![self.named_file(true)];
        if layers.text(layers.find(BOOTSTRAP_LOCATION))?.is_none() {
            groups[0].extend(locations::defaults(self.root, reader.resolver.names)?);
        }
        let keys =
            [(BOOTSTRAP_LOCATION, LOCATION), (BOOTSTRAP_ADDITIONAL_LOCATION, ADDITIONAL_LOCATION)];
        for (own, shared) in keys {
            if let Some(entry) = layers.find(own) {
                groups.extend(reader.groups(Some(entry), &[], layers)?);
                continue;
            }
            // The application's directories are searched too, and its files are left to it.
            for mut group in reader.groups(layers.find(shared), &[], layers)? {
                group.retain(|location| matches!(location, Location::Named { .. }));
                groups.push(group);
            }
        }
        Ok(groups)
    }

    /// The names to look for in the default locations, and those for a directory that a setting
    /// gives. Beside a file of another name, an `application.yml` may be some other program's.
    fn application_names(&self, stated: &[String]) -> (Vec<String>, Vec<String>) {
        let own = if self.name == BOOTSTRAP { APPLICATION } else { &self.name };
        let default_names = [&[own.to_owned()], stated].concat();
        let names =
            if stated.is_empty() { vec![APPLICATION.into(), own.into()] } else { stated.into() };
        (default_names, names)
    }
}
