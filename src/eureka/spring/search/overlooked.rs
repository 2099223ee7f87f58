//! Finds protections that Spring might have read and Paddock has not.
//!
//! Paddock knows neither where Spring was started nor with which profiles. Where the port's
//! protection depends on that, the start stops, with flags for the user to say what was meant.
//! There are two checks: for files in the other places where Spring may have been started, and for
//! the profiles that the files choose and that the user's own choice has replaced.

use std::path::{self, Path, PathBuf};

use super::{ADDITIONAL_LOCATION, Found, LOCATION, Search, check_remotes, locations};
use crate::config::is_secret;
use crate::error::{Error, Result};
use crate::eureka::spring::documents::{self, Document};
use crate::eureka::spring::layers::{boolean, canonical};
use crate::eureka::spring::profiles::{ACTIVE, Profiles};
use crate::eureka::spring::protections::{is_protection, starts_with_any};

/// Where Maven and Gradle keep a jar's files, below the project that they start Spring in.
const RESOURCE_FOLDERS: [&str; 3] =
    ["src/main/resources", "target/classes", "build/resources/main"];

/// Beginnings of the keys that choose files and profiles, and protect nothing themselves.
const SELECTORS: &str = "spring.config spring.profiles spring.cloud.bootstrap";

const PASSWORD_KEYS: &str = "spring.security.user.password security.user.password";

impl Search<'_> {
    /// Fails on a file with a protection that was not read, but that Spring would have read if it
    /// had been started here, or anywhere from which it finds the named file.
    pub(super) fn check_nothing_is_overlooked(
        &self,
        names: &[String],
        profiles: &[String],
        has_read: impl Fn(&Path) -> bool,
    ) -> Result {
        let named = self.file.display();
        let mut roots = vec![self.root.to_owned(), self.sources.working_directory.clone()];
        let directory = self.file.with_file_name(".");
        // A relative path, `..` or a link may hide what the directories above are called.
        for directory in [path::absolute(&directory), directory.canonicalize()].iter().flatten() {
            roots.extend(starting_points(directory));
        }
        let mut locations = Vec::new();
        for root in &roots {
            locations.extend(locations::defaults(root, names).map_err(|error| {
                Error::Config(format!(
                    "{error}, and Spring may have read a password there; -D{LOCATION}={named} \
                     leaves it out"
                ))
            })?);
        }
        let profiles = [None].into_iter().chain(profiles.iter().map(|name| Some(name.as_str())));
        let files = profiles.flat_map(|profile| locations.iter().map(move |it| it.files(profile)));
        let is_unread = |path: &Path| path.symlink_metadata().is_ok() && !has_read(path);
        let found = files.flatten().find(|file| is_unread(&file.path) && may_protect(&file.path));
        let Some(file) = found else { return Ok(()) };
        let other = file.path.display();
        Err(Error::Config(format!(
            "{other} may protect the port, and Spring may have read it with {named}; \
             -D{ADDITIONAL_LOCATION}={other} reads it, and -D{LOCATION}={named} leaves it out"
        )))
    }

    /// Looks for a protection in the profiles that `--eureka-environment` or the named file's own
    /// profile has replaced. `self` searches without that flag. `actual` searched with it, and
    /// read `found` under the `chosen` profiles.
    pub(super) fn find_replaced(
        &self,
        actual: &Search,
        found: &Found,
        chosen: &Profiles,
    ) -> Option<Error> {
        if self.sources.environment.is_none() && self.profile.is_none() {
            return None;
        }
        // Settings that choose no usable profile, such as Maven's `@profile@`, have none to lose.
        let mut replaced = self.first_profiles(None).ok()?;
        let problem = match self.read_all(&mut replaced) {
            Ok(Found { overlooked: Some(error), .. }) => return Some(error),
            Ok(_) if replaced.active == chosen.active => return None,
            Ok(other) => self.check_nothing_is_lost(&other, actual, found).err()?,
            Err(error) => error,
        };
        replaced.active.retain(|profile| !chosen.active.contains(profile));
        let both = [&replaced.active[..], &chosen.active].concat().join(",");
        let chosen = chosen.active.join(",");
        Some(Error::Config(format!(
            "{problem}; Spring may have run with other profiles than {chosen}: \
             --eureka-environment {both} adds them, and -D{ACTIVE}={chosen} leaves them out"
        )))
    }

    /// Fails if `other`, the documents of the replaced profiles, has a protection that `found`
    /// lacks. A key that the chosen profiles set in their own way is not lost.
    fn check_nothing_is_lost(&self, other: &Found, actual: &Search, found: &Found) -> Result {
        let before = documents::merge(self.environment, other.documents());
        let after = documents::merge(actual.environment, found.documents());
        // A service that the chosen profiles name too is checked with their settings.
        let is_named = |scheme: &str| found.remotes.iter().any(|remote| remote.scheme == scheme);
        check_remotes(other.remotes.iter().filter(|remote| !is_named(&remote.scheme)), &before)?;
        let own = found.documents().filter(|document| document.is_profile_specific);
        let own: Vec<_> = own.flat_map(Document::keys).map(canonical).collect();
        for key in other.documents().flat_map(Document::keys) {
            let is_protection = is_protection(key) && !starts_with_any(key, SELECTORS);
            let has_flag =
                self.sources.password_file.is_some() && starts_with_any(key, PASSWORD_KEYS);
            if !is_protection || has_flag || own.contains(&canonical(key)) {
                continue;
            }
            let Some(entry) = before.find(key) else { continue };
            let value = before.text(Some(entry));
            // A password may happen to be a word such as `no`.
            let is_false = |text: &str| boolean(text) == Ok(false) && !is_secret(key);
            let is_off = |text: &Option<String>| text.as_deref().is_none_or(is_false);
            if !value.as_ref().is_ok_and(is_off) && value.ok() != after.text(after.find(key)).ok() {
                return Err(entry.error("this may protect the port, and is not in force"));
            }
        }
        Ok(())
    }
}

/// Whether a file has a protection, or a secret that a placeholder may refer to. A file that
/// cannot be read may hold anything.
fn may_protect(path: &Path) -> bool {
    let Ok(documents) = documents::from_file(path) else { return true };
    documents.iter().flat_map(Document::keys).any(|key| is_protection(key) || is_secret(key))
}

/// The directories in which Spring could be started to read the files in `directory`.
fn starting_points(directory: &Path) -> Vec<PathBuf> {
    let configs = directory.ancestors().take(2).filter(|it| it.ends_with("config"));
    let mut points = Vec::new();
    for root in [directory].into_iter().chain(configs.filter_map(Path::parent)) {
        let folder = RESOURCE_FOLDERS.into_iter().find(|folder| root.ends_with(folder));
        let project = folder.and_then(|folder| root.ancestors().nth(folder.split('/').count()));
        points.extend([root].into_iter().chain(project).map(PathBuf::from));
    }
    points
}
