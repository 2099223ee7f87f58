//! Answers four-letter words: the quick ones at once, and the slow ones on a helper thread.

use std::collections::VecDeque;
use std::sync::mpsc;

use super::driver::Message;
use super::helpers::{Helper, Reporter};
use super::inspection::Inspection;
use crate::admin::{Draft, Source};
use crate::config::Config;
use crate::error::Result;
use crate::net::{Commands, ConnectionId};
use crate::protocol::Word;

const MAX_WAITING: usize = 1024;
const TOO_MANY: &str = "Too many four-letter words are waiting to be answered.\n";

/// Slow words go one at a time, so a crowd of them costs a turn no more than one listing does.
pub struct Words {
    helper: Helper<mpsc::Sender<(ConnectionId, Draft)>>,
    is_helper_busy: bool,
    waiting: VecDeque<(ConnectionId, Word)>,
}

impl Words {
    pub fn start(config: Config, inbox: &Reporter) -> Result<Self> {
        let (sender, drafts) = mpsc::channel::<(ConnectionId, Draft)>();
        let helper = Helper::spawn("paddock-words", sender, inbox, move |inbox| {
            for (id, draft) in drafts {
                _ = inbox.send(Message::WordAnswered(id, draft.finish(&config)));
            }
            Ok(())
        })?;
        Ok(Self { helper, is_helper_busy: false, waiting: VecDeque::new() })
    }

    pub fn note_answered(&mut self) {
        self.is_helper_busy = false;
    }

    pub fn take_turn(&mut self, server: &mut Inspection, commands: &mut Commands) {
        for (id, word) in server.worker.take_words() {
            let answer = if !word.is_slow(server.config()) {
                word.draft(server).finish(server.config())
            } else if self.waiting.len() == MAX_WAITING {
                TOO_MANY.into()
            } else {
                self.waiting.push_back((id, word));
                continue;
            };
            commands.extend(server.worker.answer_word(id, answer));
        }
        while !self.is_helper_busy
            && let Some((id, word)) = self.waiting.pop_front()
        {
            if server.worker.is_connected(id) {
                self.is_helper_busy = self.helper.input.send((id, word.draft(server))).is_ok();
            }
        }
    }

    pub fn finish(self) -> Result {
        self.helper.finish()
    }
}
