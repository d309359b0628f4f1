//! The rows of `kinds.txt` and of the files in `functions/`.

use std::collections::HashMap;

use crate::declaration::Declaration;
use crate::{Result, for_each_row};

/// The last parameter of a row that stands for a collective's three functions.
const FORM: &str = ", FORM)";

/// The guard of a collective's three functions.
const FORM_GUARD: &str = "operation";

/// The last parameter of a variadic function. Rust cannot define one, but extra arguments are
/// harmless in the calling conventions of Linux, so only the header has it.
const MORE: &str = ", ...";

/// What each kind stands for, with its C parameters under their usual names.
pub struct Kinds(HashMap<String, Parameter>);

/// One or more C parameters that are checked together and reach the body as one value.
#[derive(Clone)]
pub struct Parameter {
    /// The method of `Check` that checks the parameters.
    pub method: String,
    /// Whether the body gets a reference to the value.
    pub is_borrowed: bool,
    pub declarations: Vec<Declaration>,
    /// The parameter that replaces this one when the caller is Fortran, if any.
    pub in_fortran: Option<Box<Parameter>>,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub is_variadic: bool,
    /// The C type returned by a function that cannot fail.
    pub value: Option<String>,
    /// The Rust function that does the work, in the chapter's module.
    pub body: String,
    /// Rust expressions passed to the body after the parameters.
    pub fixed_arguments: Option<String>,
    /// For a collective call, what keeps the other ranks from waiting for one that has failed.
    pub on_failure: Option<OnFailure>,
}

/// A Rust function that is given the call's communicator, window or file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// `in GUARD`: the guard runs the other checks and the body, as a closure.
    Guard(String),
    /// `else HOOK`: the hook is in the chapter's module, and runs in place of the body if another check fails.
    Hook(String),
}

/// One file of `functions/`: the functions of a chapter of the MPI standard, or of a part of one.
pub struct Chapter {
    pub module: String,
    pub functions: Vec<Function>,
}

impl Kinds {
    pub fn parse(text: &str) -> Result<Self> {
        let mut kinds = HashMap::<String, Parameter>::new();
        for_each_row(text, |row| {
            if let Some(row) = row.strip_prefix("fortran:") {
                let (kind, row) = row.split_once('=').ok_or("`=` is missing")?;
                return kinds.get_mut(kind).ok_or("there is no such kind")?.vary_for_fortran(row);
            }
            let (kind, declarations) = row.split_once(' ').ok_or("a kind has C parameters")?;
            let declarations = declarations.split(',').map(Declaration::parse);
            let (is_borrowed, kind) = (kind.starts_with('&'), kind.trim_start_matches('&'));
            let (kind, method) = kind.split_once('=').unwrap_or((kind, kind));
            let declarations = declarations.collect::<Result<_>>()?;
            match kinds.insert(
                kind.into(),
                Parameter { method: method.into(), is_borrowed, declarations, in_fortran: None },
            ) {
                None => Ok(()),
                Some(_) => Err(format!("there is already a kind `{kind}`")),
            }
        })?;
        Ok(Self(kinds))
    }

    /// Parses `KIND`, `KIND: NAME...`, or a C declaration, which is passed on unchecked.
    fn parameter(&self, text: &str) -> Result<Parameter> {
        if !text.contains(':') && text.trim().contains(' ') {
            let declarations = vec![Declaration::parse(text)?];
            return Ok(Parameter {
                method: "plain".into(),
                is_borrowed: false,
                declarations,
                in_fortran: None,
            });
        }
        let (kind, names) = text.split_once(':').unwrap_or((text, ""));
        let (kind, names) = (kind.trim(), names.split_whitespace().collect::<Vec<_>>());
        let mut parameter = self.0.get(kind).ok_or(format!("there is no kind `{kind}`"))?.clone();
        let declarations = &mut parameter.declarations;
        if !names.is_empty() && names.len() != declarations.len() {
            return Err(format!("the kind `{kind}` takes {} names", declarations.len()));
        }
        let in_fortran = parameter.in_fortran.iter_mut().flat_map(|it| &mut it.declarations);
        for (declaration, &name) in
            declarations.iter_mut().zip(&names).chain(in_fortran.zip(&names))
        {
            declaration.name = name.into();
        }
        Ok(parameter)
    }
}

impl Parameter {
    /// Parses `METHOD [DECLARATION, ... | -]`.
    fn vary_for_fortran(&mut self, row: &str) -> Result<()> {
        let (method, declarations) = row.split_once(' ').unwrap_or((row, ""));
        let declarations = match declarations.trim() {
            "" => self.declarations.clone(),
            "-" => Vec::new(),
            list => list.split(',').map(Declaration::parse).collect::<Result<_>>()?,
        };
        self.in_fortran =
            Some(Box::new(Self { method: method.into(), declarations, ..self.clone() }));
        Ok(())
    }
}

impl Chapter {
    pub fn parse(module: &str, text: &str, kinds: &Kinds) -> Result<Self> {
        let mut functions = Vec::new();
        for_each_row(text, |row| {
            for function in Function::parse_forms(row, kinds)? {
                functions.push(function.resolved(false));
                if function.declarations().any(Declaration::widens) {
                    functions.push(function.resolved(true));
                }
            }
            Ok(())
        })?;
        Ok(Self { module: module.into(), functions })
    }

    /// The chapter's name in a text.
    pub fn title(&self) -> String {
        self.module.replace('_', " ")
    }
}

impl Function {
    /// The function of a row, or the blocking, nonblocking and persistent ones of a collective's.
    fn parse_forms(row: &str, kinds: &Kinds) -> Result<Vec<Self>> {
        if !row.contains(FORM) {
            return Ok(vec![Self::parse(row, kinds)?]);
        }
        let ending_with = |last: &str| {
            Self::parse(
                &format!("{} in {FORM_GUARD}", row.replace(FORM, &format!("{last})"))),
                kinds,
            )
        };
        let blocking = Self { fixed_arguments: Some("Blocking".into()), ..ending_with("")? };
        let name = blocking.name.to_lowercase().replacen("mpi_", "MPI_I", 1);
        let nonblocking = Self { name, ..ending_with(", request_out")? };
        let name = format!("{}_init", blocking.name);
        Ok(vec![blocking, nonblocking, Self { name, ..ending_with(", persistent_out")? }])
    }

    /// Parses `NAME(PARAMETER, ...) [-> TYPE] [= BODY[(ARGUMENTS)]] [in GUARD | else HOOK]`.
    fn parse(row: &str, kinds: &Kinds) -> Result<Self> {
        let (row, on_failure) = match (row.rsplit_once(" in "), row.rsplit_once(" else ")) {
            (Some((row, guard)), _) => (row, Some(OnFailure::Guard(guard.trim().into()))),
            (_, Some((row, hook))) => (row, Some(OnFailure::Hook(hook.trim().into()))),
            (None, None) => (row, None),
        };
        let (name, rest) = row.split_once('(').ok_or("`(` is missing")?;
        let (parameters, rest) = rest.split_once(')').ok_or("`)` is missing")?;
        let Some(("MPI" | "MPIX", short_name)) = name.split_once('_') else {
            return Err("a name starts with `MPI_` or `MPIX_`".into());
        };
        let default_body = short_name.to_lowercase();
        let (value, call) = rest.split_once('=').unwrap_or((rest, &default_body));
        let value = match value.trim() {
            "" => None,
            value => Some(value.strip_prefix("-> ").ok_or("only `->` or `=` may follow `)`")?),
        };
        let call = call.trim();
        let with_arguments = call.strip_suffix(')').and_then(|call| call.split_once('('));
        let fixed = parameters.strip_suffix(MORE);
        let parameters =
            fixed.unwrap_or(parameters).split_terminator(',').map(|text| kinds.parameter(text));
        Ok(Self {
            name: name.into(),
            parameters: parameters.collect::<Result<_>>()?,
            is_variadic: fixed.is_some(),
            value: value.map(Into::into),
            body: with_arguments.map_or(call, |(body, _)| body).into(),
            fixed_arguments: with_arguments.map(|(_, arguments)| arguments.into()),
            on_failure,
        })
    }

    /// The function with real types for its placeholders: itself, or its large-count twin.
    fn resolved(&self, large: bool) -> Self {
        let mut function = self.clone();
        for parameter in &mut function.parameters {
            parameter.declarations.iter_mut().for_each(|declaration| declaration.resolve(large));
        }
        if large {
            function.name.push_str("_c");
        }
        function
    }

    /// The function with Fortran's own kinds. `None` if it has no such kind.
    pub fn varied_for_fortran(&self) -> Option<Self> {
        let varied = |it: &Parameter| it.in_fortran.as_deref().unwrap_or(it).clone();
        let has_any = self.parameters.iter().any(|it| it.in_fortran.is_some());
        has_any.then(|| Self {
            parameters: self.parameters.iter().map(varied).collect(),
            ..self.clone()
        })
    }

    /// Whether it is no function of the standard, and so is named `MPIX_`.
    pub fn is_extension(&self) -> bool {
        self.name.starts_with("MPIX_")
    }

    /// Whether it belongs to the tool interface, which only C has, and which calls no error handler.
    pub fn is_for_tools(&self) -> bool {
        self.name.starts_with("MPI_T_")
    }

    /// Its name without `MPI_` or `MPIX_`.
    pub fn short_name(&self) -> &str {
        self.name.split_once('_').map_or("", |(_, rest)| rest)
    }

    pub fn declarations(&self) -> impl Iterator<Item = &Declaration> {
        self.parameters.iter().flat_map(|parameter| &parameter.declarations)
    }

    pub fn return_type(&self) -> &str {
        self.value.as_deref().unwrap_or("int")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::header::prototype;

    fn prototypes(rows: &str) -> Result<Vec<String>> {
        let kinds = Kinds::parse(
            "data  const void *buf, COUNT count\nlist  int list[]\nrequest_out  int *r\npersistent_out  int *p",
        )?;
        Ok(Chapter::parse("chapter", rows, &kinds)?
            .functions
            .iter()
            .map(|f| prototype(f, ""))
            .collect())
    }

    #[test]
    fn row_with_a_count_yields_a_large_count_twin() {
        assert_eq!(
            prototypes("# Note.\nMPI_A(data: p n,\n    list) = b(1)\n\nMPI_B() -> double").unwrap(),
            [
                "int MPI_A(const void *p, int n, int list[]);",
                "int MPI_A_c(const void *p, MPI_Count n, int list[]);",
                "double MPI_B(void);"
            ]
        );
    }

    #[test]
    fn row_may_spell_its_parameters_in_c() {
        assert_eq!(
            prototypes("MPI_A(list, const char *name, COUNT n, ...)").unwrap(),
            [
                "int MPI_A(int list[], const char *name, int n, ...);",
                "int MPI_A_c(int list[], const char *name, MPI_Count n, ...);"
            ]
        );
    }

    #[test]
    fn row_of_a_collective_yields_its_three_forms() {
        assert_eq!(
            prototypes("MPI_Go_on(list, FORM)").unwrap(),
            [
                "int MPI_Go_on(int list[]);",
                "int MPI_Igo_on(int list[], int *r);",
                "int MPI_Go_on_init(int list[], int *p);"
            ]
        );
    }

    #[test]
    fn row_may_say_what_follows_a_failure() {
        let kinds = Kinds::parse("list  int list[]").unwrap();
        let parsed = |row| Function::parse(row, &kinds).map(|it| (it.body, it.on_failure));
        assert_eq!(
            parsed("MPI_A(list) in g"),
            Ok(("a".into(), Some(OnFailure::Guard("g".into()))))
        );
        assert_eq!(
            parsed("MPI_A(list) = b(1) else h"),
            Ok(("b".into(), Some(OnFailure::Hook("h".into()))))
        );
    }

    #[test]
    fn bad_row_is_refused_with_its_line() {
        for (row, error) in [
            ("MPI_A(date)", "there is no kind `date`"),
            ("MPI_A(data: p)", "the kind `data` takes 2 names"),
            ("MPI_A(list", "`)` is missing"),
            ("MPI_A(list) b", "only `->` or `=` may follow `)`"),
        ] {
            assert_eq!(prototypes(&format!("\n{row}")), Err(format!("line 2: {error}")));
        }
    }
}
