//! Spring's config locations, such as `optional:file:./config/*/`, and the files that they name.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::config::jvm::options::value_of;
use crate::config::values::{Parsed, file_location};
use crate::error::Result;
use crate::eureka::spring::documents::{
    EXTENSIONS, extension_of, may_exist, stem, visible_entries,
};

pub enum Location {
    /// The files called `name` with any extension, in a directory or in all that a wildcard
    /// matches. With `profiles_only`, `name-prod.yml` counts and `name.yml` does not.
    Named {
        directories: Vec<PathBuf>,
        name: String,
        profiles_only: bool,
    },
    File(File),
    /// `configtree:`, a directory with a file for each key.
    Tree(PathBuf),
    /// `env:`, a variable that holds a whole file.
    Variable {
        name: String,
        extension: &'static str,
    },
    /// A service, such as `configserver:` or `vault:`.
    Remote {
        scheme: String,
    },
}

/// One file, in the format that `extension` stands for.
pub struct File {
    pub path: PathBuf,
    pub extension: Option<&'static str>,
}

impl Location {
    /// What a relative import in one of its files starts from. After a wildcard, that is every
    /// directory that it matched.
    pub fn directories(&self) -> Vec<PathBuf> {
        match self {
            Self::Named { directories, .. } => directories.clone(),
            Self::File(file) => file.path.parent().map(PathBuf::from).into_iter().collect(),
            Self::Tree(_) | Self::Variable { .. } | Self::Remote { .. } => Vec::new(),
        }
    }

    /// Its files for `profile`, or else those for all profiles. Weakest first, and whether or not
    /// they exist.
    pub fn files(&self, profile: Option<&str>) -> Vec<File> {
        let suffix = profile.map(|profile| format!("-{profile}")).unwrap_or_default();
        match self {
            Self::Named { profiles_only: true, .. } if profile.is_none() => Vec::new(),
            Self::Named { directories, name, .. } => {
                let mut files = Vec::new();
                for extension in EXTENSIONS {
                    files.extend(directories.iter().map(|directory| File {
                        path: directory.join(format!("{name}{suffix}.{extension}")),
                        extension: Some(extension),
                    }));
                }
                files
            }
            Self::File(File { path, extension }) => {
                let name = match path.extension() {
                    Some(own) if extension_of(path).is_some() => {
                        format!("{}{suffix}.{}", stem(path), own.display())
                    }
                    _ => format!("{}{suffix}", path.file_name().unwrap_or_default().display()),
                };
                vec![File { path: path.with_file_name(name), extension: *extension }]
            }
            Self::Tree(_) | Self::Variable { .. } | Self::Remote { .. } => Vec::new(),
        }
    }
}

/// Where Spring looks by default: in `root`, its `config`, and each directory in that.
pub fn defaults(root: &Path, names: &[String]) -> Result<Vec<Location>> {
    let config = root.join("config");
    let below = subdirectories(&config)?;
    let places = [vec![root.to_owned()], vec![config], below];
    Ok(places.iter().flat_map(|directories| named(directories, names)).collect())
}

fn named(directories: &[PathBuf], names: &[String]) -> Vec<Location> {
    let location = |name: &String| Location::Named {
        directories: directories.into(),
        name: name.clone(),
        profiles_only: false,
    };
    names.iter().map(location).collect()
}

fn subdirectories(directory: &Path) -> Result<Vec<PathBuf>> {
    if !directory.join(".").is_dir() {
        return Ok(Vec::new());
    }
    Ok(visible_entries(directory)?.into_iter().filter(|path| path.is_dir()).collect())
}

/// Turns the text of a location into paths.
pub struct Resolver<'a> {
    pub working_directory: &'a Path,
    /// Stands for the jar, and for the directory that Spring was started in.
    pub root: &'a Path,
    /// What the files in a directory are called.
    pub names: &'a [String],
    pub variables: &'a [(String, String)],
    /// `spring.config.on-not-found=ignore`.
    pub ignores_missing: bool,
}

impl Resolver<'_> {
    /// Takes one location, or several that are joined by `;`. `importer` is the
    /// [`Location::directories`] of the file that has them in it, if one does.
    pub fn resolve(&self, group: &str, importer: &[PathBuf]) -> Parsed<Vec<Location>> {
        let mut locations = Vec::new();
        for text in group.split(';').map(str::trim).filter(|text| !text.is_empty()) {
            let bare = text.strip_prefix("optional:").unwrap_or(text);
            let is_optional = self.ignores_missing || bare != text;
            let found = self.resolve_one(bare, importer)?;
            if !is_optional && !found.iter().any(|location| self.exists(location)) {
                let place = bare.escape_debug();
                return Err(format!(
                    "{place} does not exist; create it, or write optional:{place}"
                ));
            }
            locations.extend(found);
        }
        Ok(locations)
    }

    fn exists(&self, location: &Location) -> bool {
        match location {
            Location::Named { directories, .. } => !directories.is_empty(),
            Location::File(File { path, .. }) | Location::Tree(path) => may_exist(path),
            Location::Variable { name, .. } => value_of(self.variables, name).is_some(),
            Location::Remote { .. } => true,
        }
    }

    fn resolve_one(&self, text: &str, importer: &[PathBuf]) -> Parsed<Vec<Location>> {
        let text = text.strip_prefix("resource:").unwrap_or(text);
        let (text, hint) = split_extension_hint(text)?;
        let is_scheme =
            |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-*".contains(c));
        let (scheme, rest) =
            text.split_once(':').filter(|(word, _)| is_scheme(word)).unwrap_or(("", text));
        // A relative path is tried from both of these, since Paddock may not be started where
        // Spring was.
        let outside = [self.working_directory, self.root];
        let paths = match scheme {
            "" if !importer.is_empty() => {
                let found = importer.iter().map(|directory| expand(rest, &[directory]));
                found.collect::<Parsed<Vec<_>>>().map(|paths| paths.concat())
            }
            "" | "configtree" => expand(rest, &outside),
            "file" => {
                let path = file_location(&percent_decode_str(text).decode_utf8_lossy())?;
                expand(&path.to_string_lossy(), &outside)
            }
            "classpath" | "classpath*" => {
                let relative = format!("./{}", rest.trim_start_matches('/'));
                expand(&relative, &[self.root, &self.root.join("config")])
            }
            "env" => {
                let extension = hint.unwrap_or("properties");
                return Ok(vec![Location::Variable { name: rest.into(), extension }]);
            }
            _ => return Ok(vec![Location::Remote { scheme: scheme.into() }]),
        };
        if scheme == "configtree" {
            return Ok(paths?.into_iter().map(Location::Tree).collect());
        }
        let (directories, files): (Vec<_>, Vec<_>) =
            paths?.into_iter().partition(|path| path.join(".").is_dir());
        let file =
            |path: PathBuf| Location::File(File { extension: hint.or(extension_of(&path)), path });
        Ok(named(&directories, self.names).into_iter().chain(files.into_iter().map(file)).collect())
    }
}

/// `secrets[.yaml]` is the file `secrets`, in YAML.
fn split_extension_hint(text: &str) -> Parsed<(&str, Option<&'static str>)> {
    let Some((bare, hint)) = text.strip_suffix(']').and_then(|text| text.rsplit_once("[.")) else {
        return Ok((text, None));
    };
    let hint = EXTENSIONS.into_iter().find(|extension| extension.eq_ignore_ascii_case(hint));
    Ok((bare, Some(hint.ok_or("expected [.properties] or [.yaml] after the name")?)))
}

/// What `pattern` names, from the first of `bases` that has it. `*/` is every directory.
fn expand(pattern: &str, bases: &[&Path]) -> Parsed<Vec<PathBuf>> {
    let (fixed, rest) = pattern.split_once("*/").unzip();
    let fixed = fixed.unwrap_or(pattern);
    if fixed.contains('*') || rest.is_some_and(|rest| rest.contains('*')) {
        return Err("a location may have one wildcard, as in config/*/".into());
    }
    // A file that is missing may still have profiles' files beside it.
    let base = bases.iter().find(|base| may_exist(&base.join(fixed))).or(bases.first());
    let path = base.map_or_else(|| fixed.into(), |base| base.join(fixed));
    let Some(rest) = rest else { return Ok(vec![path]) };
    let directories = subdirectories(&path).map_err(|error| error.to_string())?;
    Ok(directories.iter().map(|directory| directory.join(rest)).collect())
}
