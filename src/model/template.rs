//! Tag values written as Go templates, with aws-ebs-csi-driver's functions.

use std::collections::HashMap;

use gtmpl_ng::{Context, Func, FuncError, Limits, Template, Value};

use super::{Error, Map, Result, quoted};

const LONGEST_TEMPLATE: usize = 2_048;
/// The parser recurses for each nested action and parenthesis, with no limit of its own.
const MOST_OPENINGS: usize = 32;
const LONGEST_OUTPUT: usize = 4_096;

const FUNCTIONS: &[(&str, Func)] = &[
    ("contains", |args| pair(args).map(|(part, text)| text.contains(part).into())),
    ("index", |args| pair(args).map(|(part, text)| position(text.find(part)))),
    ("lastIndex", |args| pair(args).map(|(part, text)| position(text.rfind(part)))),
    ("toUpper", |args| single(args).map(|text| text.to_uppercase().into())),
    ("toLower", |args| single(args).map(|text| text.to_lowercase().into())),
    ("field", field),
    ("substring", substring),
    ("html", not_offered),
    ("js", not_offered),
    ("call", not_offered),
    ("urlquery", not_offered),
];

/// Fills in `template`. `fields` are the only names that it may use.
pub fn render(template: &str, fields: &Map) -> Result<String> {
    if !template.contains("{{") {
        return Ok(template.to_owned());
    }
    let failed = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("the template {} failed: {}", quoted(template), quoted(&why.to_string())))
    };
    if template.len() > LONGEST_TEMPLATE {
        return Err(failed(&format_args!("it is longer than {LONGEST_TEMPLATE} bytes")));
    }
    if template.matches("{{").count() + template.matches('(').count() > MOST_OPENINGS {
        return Err(failed(&format_args!("it has more than {MOST_OPENINGS} actions and parentheses")));
    }
    let limits = Limits::DEFAULT
        .with_total_iterations(1_000)
        .with_output_bytes(LONGEST_OUTPUT)
        .with_function_output(LONGEST_OUTPUT)
        .with_deadline(std::time::Duration::from_secs(1));
    let mut parsed = Template::with_limits(limits);
    parsed.add_funcs(FUNCTIONS);
    parsed.parse(template).map_err(|error| failed(&error))?;
    let fields: HashMap<_, _> = fields.iter().map(|(name, value)| (name.clone(), value.into())).collect();
    parsed.render(&Context::from(Value::Object(fields))).map_err(|error| failed(&error))
}

fn single(args: &[Value]) -> Result<&str, FuncError> {
    match args {
        [Value::String(text)] => Ok(text),
        _ => Err(misuse("expected one text")),
    }
}

fn pair(args: &[Value]) -> Result<(&str, &str), FuncError> {
    match args {
        [Value::String(part), Value::String(text)] => Ok((part, text)),
        _ => Err(misuse("expected two texts")),
    }
}

fn position(found: Option<usize>) -> Value {
    found.and_then(|index| i64::try_from(index).ok()).unwrap_or(-1).into()
}

/// A number that can index text: `None` if it is negative.
fn index(value: &Value) -> Result<Option<usize>, FuncError> {
    match value {
        Value::Number(number) => Ok(number.as_i64().and_then(|index| usize::try_from(index).ok())),
        _ => Err(misuse("expected a number")),
    }
}

fn field(args: &[Value]) -> Result<Value, FuncError> {
    let [Value::String(delimiter), number, Value::String(text)] = args else {
        return Err(misuse("write: field DELIMITER NUMBER TEXT"));
    };
    let found = index(number)?.and_then(|number| text.split(delimiter.as_str()).nth(number));
    found.map(Value::from).ok_or_else(|| misuse("the text has no field of that number"))
}

fn substring(args: &[Value]) -> Result<Value, FuncError> {
    let [start, end, Value::String(text)] = args else {
        return Err(misuse("write: substring START END TEXT"));
    };
    let end = index(end)?.map_or(text.len(), |end| end.min(text.len()));
    text.get(index(start)?.unwrap_or(0)..end).map(Value::from).ok_or_else(|| misuse("outside the text"))
}

fn not_offered(_: &[Value]) -> Result<Value, FuncError> {
    Err(misuse("html, js, call and urlquery cannot be used in tags"))
}

fn misuse(message: &str) -> FuncError {
    FuncError::Generic(message.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str) -> Option<String> {
        render(template, &Map::from([("PVCName".to_owned(), "data-db-0".to_owned())])).ok()
    }

    #[test]
    fn functions_take_their_subject_last() {
        for (template, expected) in [
            ("{{ .PVCName | toUpper }}", "DATA-DB-0"),
            (r#"{{ .PVCName | field "-" 1 }}"#, "db"),
            ("{{ .PVCName | substring 0 4 }}/{{ .PVCName | substring 5 99 }}", "data/db-0"),
            (
                r#"{{ .PVCName | index "-" }} {{ .PVCName | lastIndex "-" }} {{ index "x" .PVCName }}"#,
                "4 7 -1",
            ),
            (r#"{{ if .PVCName | contains "db" }}yes{{ end }}"#, "yes"),
        ] {
            assert_eq!(filled(template).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_broken_or_runaway_template_is_an_error() {
        let nested = |depth| format!("{{{{ {}1{} }}}}", "(".repeat(depth), ")".repeat(depth));
        assert_eq!(filled(&nested(MOST_OPENINGS - 1)).as_deref(), Some("1"));
        let templates = [
            "{{ .Missing }}",
            "{{ .PVCName",
            "{{ html .PVCName }}",
            r#"{{ .PVCName | field "-" 9 }}"#,
            "{{ .PVCName | substring 7 2 }}",
            r#"{{ printf "%999999d" 1 }}"#,
            "{{ range 1000000000 }}x{{ end }}",
            r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
            &nested(900),
            &"{{if 1}}".repeat(MOST_OPENINGS),
            &"{{if 1}}".repeat(250),
        ];
        let accepted: Vec<_> =
            templates.iter().filter_map(|template| Some((template, filled(template)?))).collect();
        assert_eq!(accepted, []);
    }
}
