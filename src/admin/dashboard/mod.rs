//! The page at `/`.

use super::{Backend, Caller};
use crate::http::{Request, Response};

pub fn respond(_: &Request, _: &Caller, _: &Backend) -> Response {
    Response::refusal(404, "there is no such route")
}
