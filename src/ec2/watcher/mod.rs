//! The one reader that all operations share.
//!
//! Look-ups that use the same filter wait together in a queue, called a lane. The lanes share one budget of
//! Describe calls, and each call asks for everything that is waiting in its lane. It asks by filter where it
//! can, so that one unknown id does not fail the others, and splits a call that one value may have failed or
//! hung. The number of calls therefore grows with time and not with volumes, and on an idle driver a look-up is
//! sent at once.

mod lane;
mod suspects;

use aws_sdk_ec2::types::Filter;
use futures::future::BoxFuture;

pub(super) use self::{
    lane::{Answer, Lane},
    suspects::{Gates, Standing, Suspects},
};
use super::{Action, Class, Failure, client::Client, pacer::Pacer};

/// EC2's limit on each value of a filter.
const LONGEST_VALUE: usize = 255;
/// Ends a listing whose tokens lead in a circle.
const MOST_PAGES: usize = 10_000;

pub(super) type Page<T> = (Vec<T>, Option<String>);

/// Something that a Describe call lists.
pub(super) trait Described: Clone + Send + 'static {
    const ACTION: Action;
    /// Whether a server error or a timeout may be due to one of the values asked for.
    const ONE_VALUE_CAN_FAIL_ALL: bool = false;

    fn id(&self) -> &str;

    /// This item's value for a filter's name.
    fn value_of(&self, _filter: &str) -> Option<&str> {
        Some(self.id())
    }

    fn page(
        client: &Client,
        filter: Option<Filter>,
        token: Option<String>,
    ) -> BoxFuture<'_, Result<Page<Self>, Failure>>;
}

pub(super) struct Watcher {
    pub client: Client,
    pub budget: Pacer,
}

impl Watcher {
    /// Reads every page. The caller has taken a token for the first, and this takes one for each further
    /// page.
    pub async fn read_all<T: Described>(&self, filter: Option<Filter>) -> Result<Vec<T>, Failure> {
        let (mut items, mut token) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let (page, next) = self.page(filter.clone(), token).await?;
            items.extend(page);
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                items.sort_by(|a: &T, b| a.id().cmp(b.id()));
                items.dedup_by(|a, b| a.id() == b.id());
                return Ok(items);
            }
            self.budget.turn().await;
        }
        Err(Failure::new(
            T::ACTION.name,
            Class::Unknown,
            "EndlessListing",
            format!("over {MOST_PAGES} pages"),
        ))
    }

    async fn page<T: Described>(
        &self,
        filter: Option<Filter>,
        token: Option<String>,
    ) -> Result<Page<T>, Failure> {
        // A listing of many pages would seldom finish under faults if each one restarted it.
        let mut tries_left = if token.is_some() { 3 } else { 1 };
        loop {
            tries_left -= 1;
            let result = T::page(&self.client, filter.clone(), token.clone()).await;
            match result.as_ref().map_err(|failure| failure.class) {
                Err(Class::Throttled) => self.budget.throttled(),
                Err(Class::Unknown) => {}
                _ => return result,
            }
            if tries_left == 0 {
                return result;
            }
            self.budget.turn().await;
        }
    }
}

/// Returns `text` with its wildcards escaped. If that is too long it returns a prefix, and the exact match is
/// made on the reply.
pub(crate) fn filter_value(text: &str) -> String {
    let mut value = String::new();
    for character in text.chars() {
        if value.len() + character.len_utf8() + 2 > LONGEST_VALUE {
            value.push('*');
            break;
        }
        if matches!(character, '*' | '?' | '\\') {
            value.push('\\');
        }
        value.push(character);
    }
    value
}
