//! The shell's flags for a SASL login.

use getopts::{Matches, Options};

use crate::cli::Exit;
use crate::client::Sasl;

pub fn declare(options: &mut Options) {
    options
        .optopt("", "jaas", "log in with SASL, as the user in this JAAS file", "FILE")
        .optopt("", "jaas-section", "the section of that file to read (Client)", "NAME")
        .optopt("", "sasl-user", "log in with SASL, as this user", "NAME")
        .optopt("", "sasl-password-file", "holds that user's password", "FILE")
        .optflag("", "sasl-optional", "go on as nobody if the server has no SASL");
}

pub fn read(flags: &Matches) -> Result<Option<Sasl>, Exit> {
    let is_optional = flags.opt_present("sasl-optional");
    let names = ["jaas", "jaas-section", "sasl-user", "sasl-password-file"];
    let sasl = match names.map(|name| flags.opt_str(name)) {
        [None, None, None, None] if !is_optional => return Ok(None),
        [Some(file), section, None, None] => {
            Sasl::from_jaas(file, section.as_deref().unwrap_or("Client"))?
        }
        [None, None, Some(user), Some(file)] => Sasl::from_password_file(&user, file)?,
        _ => {
            let why = "SASL takes either --jaas, or --sasl-user with --sasl-password-file";
            return Err(Exit::Usage(why.into()));
        }
    };
    Ok(Some(sasl.optional(is_optional)))
}
