//! From a lock name such as `item/{sku}` to an expression over a trigger's row.

use sqlx::MySql;

use crate::sql::dialect::{Dialect, list};
use crate::{Error, Result};

pub struct Template(Vec<Part>);

enum Part {
    Text(String),
    Column(String),
}

impl Template {
    pub fn parse(template: &str, table: &str, columns: &[String]) -> Result<Self> {
        if template.is_empty() {
            return Err(Error::invalid("the lock name is empty"));
        }
        let (mut parts, mut rest) = (Vec::new(), template);
        while let Some((text, tail)) = rest.find(['{', '}']).map(|at| rest.split_at(at)) {
            let (brace, after) = tail.split_at(1);
            parts.push(Part::Text(text.to_owned()));
            if let Some(after) = after.strip_prefix(brace) {
                parts.push(Part::Text(brace.to_owned()));
                rest = after;
                continue;
            }
            let Some((name, after)) = field(after).filter(|_| brace == "{") else {
                return Err(Error::invalid(format!(
                    "the lock name has a stray {brace}: write {{column}}, or double a brace that is text"
                )));
            };
            let wanted = unquoted(name).to_lowercase();
            let column = (columns.iter().find(|column| *column == name))
                .or_else(|| columns.iter().find(|column| column.to_lowercase() == wanted))
                .ok_or_else(|| Error::invalid(format!("{table} has no column named {name:?}")))?;
            parts.push(Part::Column(column.clone()));
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    pub fn uses(&self, column: &str) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Column(used) if used == column))
    }

    /// The name as bytes, which no collation folds. `row` is `OLD` or `NEW`.
    pub fn of(&self, row: &str) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => MySql::bytes(text.as_bytes()),
            Part::Column(column) => utf8(&format!("{row}.{}", quoted(column))),
        };
        format!("CONCAT({})", list(&self.0, ", ", part))
    }
}

/// Splits at the brace that closes a column's name. One between backticks does not.
fn field(text: &str) -> Option<(&str, &str)> {
    let mut in_quotes = false;
    let end = text.find(|c| {
        in_quotes ^= c == '`' && text.starts_with('`');
        !in_quotes && matches!(c, '{' | '}')
    })?;
    let (name, after) = text.split_at(end);
    Some((name, after.strip_prefix('}')?)).filter(|_| !name.is_empty())
}

/// An expression for the UTF-8 bytes of another's text.
pub fn utf8(expression: &str) -> String {
    format!("CAST(CONVERT({expression} USING utf8mb4) AS BINARY)")
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A name as SQL reads it.
pub fn unquoted(name: &str) -> String {
    let inner = name.strip_prefix('`').and_then(|name| name.strip_suffix('`'));
    inner.map_or_else(|| name.to_owned(), |inner| inner.replace("``", "`"))
}
