//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::{Path, PathBuf};

/// A page's lines, without its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// The anchor that GitHub gives to this line, if it is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let title = title.to_lowercase().replace(' ', "-");
    Some(title.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect())
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    let is_heading = |line: &String| anchor(line).is_some_and(|anchor| anchor == heading);
    target.exists() && (heading.is_empty() || prose(&target).iter().any(is_heading))
}

#[test]
fn every_relative_link_resolves() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages: Vec<PathBuf> = vec![root.join("README.md"), root.join("CHANGELOG.md")];
    pages.extend(fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()));
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));

    let mut broken = Vec::new();
    for page in &pages {
        for rest in prose(page).join("\n").split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            if !link.contains("://") && !resolves(page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}
