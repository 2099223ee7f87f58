#!/usr/bin/env bash
# Checks that Paddock can be embedded, packaged and installed from outside this checkout.
# The git URL gives the last commit; only the package has changes that are not committed.
set -euo pipefail

max_crates=25

root=$(cd "$(dirname "$0")/.." && pwd)
url=file://$root
revision=$(git -C "$root" rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The builds share their dependencies, with one another and with the next run.
export CARGO_TARGET_DIR=$root/target/embedding CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0

cd "$scratch"
mkdir src
cat >Cargo.toml <<END
[package]
name = "embedder"
edition = "2024"

[dependencies]
paddock = { git = "$url", rev = "$revision", default-features = false }
END
cat >src/main.rs <<'END'
use paddock::{Client, Config, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::start(Config::with_data_dir("data"))?;
    Client::connect(&server.address().to_string())?.create("/greeting", "hello")?;
    server.stop()?;

    let server = Server::start(Config::with_data_dir("data"))?;
    let (data, _) = Client::connect(&server.address().to_string())?.get_data("/greeting")?;
    assert_eq!(data, b"hello");
    Ok(server.stop()?)
}
END
# The lock file keeps another crate's new release from changing the outcome.
cp "$root/Cargo.lock" .
cargo run --quiet

# The count includes Paddock itself, but not the program that embeds it.
crates=$(cargo tree --quiet --package paddock --edges normal,build --prefix none |
    awk '!seen[$1, $2]++ { count++ } END { print count }')
if [ "$crates" -gt "$max_crates" ]; then
    echo "check-embedding.sh: embedding takes $crates crates, and $max_crates are allowed" >&2
    exit 1
fi

# The patch that docs/embedding.md offers must take the place of the crate that needs protoc.
cat >>Cargo.toml <<END

[patch.crates-io]
protobuf-build = { git = "$url", rev = "$revision" }
END
generator=$(cargo tree --quiet --features paddock/cluster --invert protobuf-build --depth 0)
if [[ $generator != *"$url"* ]]; then
    echo "check-embedding.sh: a dependant's patch leaves it with $generator" >&2
    exit 1
fi

# A package has no patch, so this builds raft-rs as a dependant without one does.
cargo package --quiet --locked --allow-dirty --manifest-path "$root/Cargo.toml"

cargo install --quiet --locked --debug --root installed --git "$url" --rev "$revision" paddock
installed/bin/paddock --help >/dev/null

echo "check-embedding.sh: embedded in $crates crates, packaged and installed"
