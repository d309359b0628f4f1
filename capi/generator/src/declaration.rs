//! One C parameter, such as `const void *buf`, and its Rust type.

use std::fmt;

use crate::Result;

/// Placeholder types, each with its C type in a function and in that function's `_c` twin.
const WIDENED: &[(&str, &str, &str)] = &[
    ("COUNT", "int", "MPI_Count"),
    ("DISP", "int", "MPI_Aint"),
    ("SPAN", "MPI_Aint", "MPI_Count"),
];

/// The words that may follow `as`.
const ROLES: &str = "any codes destinations detached element first from_one in inout length logical many narrow \
                     numbers partitioned peers pointer sources status stripped typed weights whole";

#[derive(Clone)]
pub struct Declaration {
    pub constant: bool,
    pub base: String,
    stars: usize,
    pub name: String,
    pub brackets: String,
    /// The words after `as`, which say what Fortran must know of the parameter beyond its type.
    roles: Vec<String>,
}

impl Declaration {
    pub fn parse(text: &str) -> Result<Self> {
        let (text, roles) = text.split_once(" as ").unwrap_or((text, ""));
        let roles = Vec::from_iter(roles.split_whitespace().map(String::from));
        if let Some(role) = roles.iter().find(|&role| ROLES.split(' ').all(|it| it != role)) {
            return Err(format!("`{role}` cannot follow `as`"));
        }
        let (head, brackets) = text.split_at(text.find('[').unwrap_or(text.len()));
        let words: Vec<&str> = head.split([' ', '*']).filter(|word| !word.is_empty()).collect();
        let (["const", base, name] | [base, name]) = words[..] else {
            return Err(format!("`{}` is not a C type and a name", text.trim()));
        };
        Ok(Self {
            constant: words.len() == 3,
            base: base.into(),
            stars: head.matches('*').count(),
            name: name.into(),
            brackets: brackets.trim().into(),
            roles,
        })
    }

    pub fn is(&self, role: &str) -> bool {
        self.roles.iter().any(|it| it == role)
    }

    /// Whether the parameter's type differs in a large-count function.
    pub fn widens(&self) -> bool {
        WIDENED.iter().any(|(placeholder, ..)| self.base == *placeholder)
    }

    /// Replaces a placeholder with the real type.
    pub fn resolve(&mut self, large: bool) {
        if let Some((_, narrow, wide)) = WIDENED.iter().find(|(name, ..)| self.base == *name) {
            self.base = (*if large { wide } else { narrow }).into();
        }
    }

    /// How many pointers lead to the base type.
    pub fn depth(&self) -> usize {
        self.stars + usize::from(!self.brackets.is_empty())
    }

    pub fn rust_name(&self) -> &str {
        if self.name == "type" { "r#type" } else { &self.name }
    }

    pub fn rust_type(&self) -> String {
        let pointer = if self.constant { "*const " } else { "*mut " };
        match rust_type(&self.base) {
            "Characters" => "Characters".into(),
            "Handle" if self.depth() > 0 => format!("{pointer}StoredHandle"),
            base => pointer.repeat(self.depth()) + base,
        }
    }
}

/// The Rust type of a C type that is not a pointer.
pub fn rust_type(c_type: &str) -> &'static str {
    match c_type {
        "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int",
        "Characters" => "Characters",
        "char" => "c_char",
        "void" => "c_void",
        "double" => "f64",
        "MPI_Aint" => "isize",
        "MPI_Count" | "MPI_Offset" => "i64",
        "MPI_Status" | "MPI_F08_status" => "StoredStatus",
        callback if callback.contains("_function") => "c_void",
        // These handles are pointers in every ABI.
        handle if handle == "MPI_File" || handle.starts_with("MPI_T_") => "usize",
        _ => "Handle",
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { constant, base, stars, name, brackets, .. } = self;
        let constant = if *constant { "const " } else { "" };
        write!(f, "{constant}{base} {}{name}{brackets}", "*".repeat(*stars))
    }
}
