//! Writes the XML of a reply.

use std::fmt::Display;

use crate::sandbox::resources::{Millis, Tags};

#[derive(Default)]
pub struct Xml(String);

impl Xml {
    pub fn group(&mut self, name: &str, members: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.0.extend(["<", name, ">"]);
        members(self);
        self.0.extend(["</", name, ">"]);
        self
    }

    pub fn text(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.0.extend(["<", name, ">", &quick_xml::escape::escape(value.to_string()), "</", name, ">"]);
        self
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.text(name, value),
            None => self,
        }
    }

    pub fn time(&mut self, name: &str, at: impl Into<Option<Millis>>) -> &mut Self {
        let time = at.into().and_then(|at| jiff::Timestamp::from_millisecond(at.try_into().ok()?).ok());
        self.optional(name, time.map(|time| format!("{time:.3}")))
    }

    pub fn list<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        members: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.group(name, |xml| {
            items.into_iter().fold(xml, |xml, item| xml.group("item", |xml| members(xml, item)))
        })
    }

    pub fn tags(&mut self, tags: &Tags) -> &mut Self {
        if tags.is_empty() {
            return self;
        }
        self.list("tagSet", tags, |xml, (key, value)| xml.text("key", key).text("value", value))
    }

    pub fn into_document(self, root: &str) -> String {
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}>{}</{root}>", self.0)
    }
}
