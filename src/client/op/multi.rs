//! Several operations in one request.

use super::{Cause, Chroot, Context, Create, Delete, Effect, Operation, Plan, Reply, SetData};
use crate::client::{Error, Stat};
use crate::protocol::{Malformed, MultiHeader, Op, OpCode, Read, Request, Write};

/// Writes that all succeed or all fail, under one zxid. Gives an [`Outcome`] for each.
///
/// ```
/// # let server = paddock::Server::start(paddock::Config::in_memory())?;
/// # let client = paddock::Client::connect(&server.address().to_string())?;
/// use paddock::client::op::{Check, Create, Multi};
///
/// let multi = Multi::new().and(Create::new("/a")).and(Check::new("/missing", 0));
/// let error = client.run(multi).unwrap_err();
/// assert_eq!((error.multi_index(), error.path()), (Some(1), "/missing"));
/// assert_eq!(client.exists("/a")?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Multi(Vec<Part>);

/// Makes a [`Multi`] fail unless a node exists with the given version.
#[derive(Clone, Debug)]
#[must_use]
pub struct Check {
    path: String,
    version: i32,
}

impl Check {
    /// A `version` of -1 matches any.
    pub fn new(path: impl Into<String>, version: i32) -> Self {
        Self { path: path.into(), version }
    }
}

/// Declares [`Part`] with a variant for each type, and the conversions.
macro_rules! parts {
    ($($name:ident),+) => {
        /// What a [`Multi`] can hold.
        #[derive(Clone, Debug)]
        pub enum Part {
            $(#[doc = concat!("A [`", stringify!($name), "`].")] $name($name),)+
        }

        $(impl From<$name> for Part {
            fn from(part: $name) -> Self {
                Self::$name(part)
            }
        })+
    };
}
parts!(Create, Delete, SetData, Check);

/// What one part of a [`Multi`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A node was created.
    Created {
        /// Its path, with the sequence number if it has one.
        path: String,
        /// Its metadata, which servers before 3.9 may not send.
        stat: Option<Stat>,
    },
    /// A node was deleted.
    Deleted,
    /// A node's data was set.
    DataSet(Stat),
    /// A check held.
    Checked,
}

impl Multi {
    /// An empty transaction.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a part, which sees the effects of those before it.
    pub fn and(mut self, part: impl Into<Part>) -> Self {
        self.0.push(part.into());
        self
    }
}

impl<P: Into<Part>> FromIterator<P> for Multi {
    fn from_iter<I: IntoIterator<Item = P>>(parts: I) -> Self {
        Self(parts.into_iter().map(Into::into).collect())
    }
}

impl Operation for Multi {
    type Output = Vec<Outcome>;

    fn describe(&self, part: Option<usize>) -> (&'static str, &str) {
        match part.and_then(|index| self.0.get(index)) {
            Some(Part::Create(create)) => create.describe(None),
            Some(Part::Delete(delete)) => delete.describe(None),
            Some(Part::SetData(set)) => set.describe(None),
            Some(Part::Check(check)) => ("check", &check.path),
            None => ("multi", ""),
        }
    }

    fn plan(&mut self, Context { chroot, .. }: Context) -> Plan<'_> {
        let ops = self.0.iter().map(|part| match part {
            Part::Create(create) => create.to_op(chroot),
            Part::Delete(delete) => delete.to_op(chroot),
            Part::SetData(set) => set.to_op(chroot),
            Part::Check(Check { path, version }) => {
                Ok(Op::Check { path: chroot.resolve(path)?.into(), version: *version })
            }
        });
        Ok((Request::Write(Write::Multi(collect_parts(ops)?)), Effect::None))
    }

    fn decode(&self, reply: Reply, chroot: &Chroot) -> Result<Self::Output, Cause> {
        let mut body = reply?;
        let created = |path, stat| {
            Some(Outcome::Created { path: chroot.strip(path).unwrap_or(path).into(), stat })
        };
        let outcomes = self.0.iter().map(|_| {
            Ok(match OpCode::from_int(body.get::<MultiHeader>()?.opcode).ok_or(Malformed)? {
                OpCode::Create => created(body.get()?, None),
                OpCode::Create2 => created(body.get()?, Some(body.get()?)),
                OpCode::Delete => Some(Outcome::Deleted),
                OpCode::SetData => Some(Outcome::DataSet(body.get()?)),
                OpCode::Check => Some(Outcome::Checked),
                OpCode::Error => match body.get()? {
                    // This part was rolled back because of a later part, which has the error.
                    0 => None,
                    code => return Err(Cause::from_int(code)),
                },
                _ => return Err(Malformed.into()),
            })
        });
        Ok(collect_parts(outcomes)?.into_iter().collect::<Option<_>>().ok_or(Malformed)?)
    }
}

/// Reads of one consistent state. Each succeeds or fails alone.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MultiRead(Vec<(OpCode, String)>);

/// What one part of a [`MultiRead`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    /// A node's data and metadata.
    Data(Vec<u8>, Stat),
    /// The names of a node's children.
    Children(Vec<String>),
}

impl MultiRead {
    /// An empty list of reads.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a read of the data at `path`.
    pub fn get_data(mut self, path: impl Into<String>) -> Self {
        self.0.push((OpCode::GetData, path.into()));
        self
    }

    /// Adds a read of the children of `path`.
    pub fn get_children(mut self, path: impl Into<String>) -> Self {
        self.0.push((OpCode::GetChildren, path.into()));
        self
    }
}

impl Operation for MultiRead {
    type Output = Vec<Result<ReadOutcome, Error>>;

    fn describe(&self, part: Option<usize>) -> (&'static str, &str) {
        match part.and_then(|index| self.0.get(index)) {
            Some((OpCode::GetData, path)) => ("getData", path),
            Some((_, path)) => ("getChildren", path),
            None => ("multiRead", ""),
        }
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let reads = self.0.iter().map(|(opcode, path)| {
            let path = context.chroot.resolve(path)?.into();
            Ok(match opcode {
                OpCode::GetData => Read::GetData { path, watch: false },
                _ => Read::GetChildren { path, watch: false, with_stat: false },
            })
        });
        Ok((Request::Read(Read::Multi(collect_parts(reads)?)), Effect::None))
    }

    fn decode(&self, reply: Reply, _: &Chroot) -> Result<Self::Output, Cause> {
        let mut body = reply?;
        let outcomes = (0..self.0.len()).map(|index| {
            Ok(match OpCode::from_int(body.get::<MultiHeader>()?.opcode) {
                Some(OpCode::GetData) => {
                    Ok(ReadOutcome::Data(body.get::<&[u8]>()?.into(), body.get()?))
                }
                Some(OpCode::GetChildren) => Ok(ReadOutcome::Children(body.get()?)),
                Some(OpCode::Error) => {
                    let (name, path) = self.describe(Some(index));
                    let cause = Cause { part: Some(index), ..Cause::from_int(body.get()?) };
                    Err(Error::new(name, path, cause))
                }
                _ => return Err(Malformed.into()),
            })
        });
        collect_parts(outcomes)
    }
}

/// Collects the parts' results, and marks the first failure with its index.
fn collect_parts<T>(parts: impl Iterator<Item = Result<T, Cause>>) -> Result<Vec<T>, Cause> {
    let parts = parts.enumerate();
    parts.map(|(index, part)| part.map_err(|cause| Cause { part: Some(index), ..cause })).collect()
}
