//! The grammar of the `c_enum!` and `opaque!` macros of `ucx/abi`.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, Result, Token, braced};

syn::custom_keyword!(typedef);

/// `[typedef] enum [TAG]: INTEGER { VALUES } [NAME];`
pub struct Enum {
    pub attrs: Vec<Attribute>,
    pub tag: Option<Ident>,
    pub integer: Ident,
    pub values: Punctuated<Enumerator, Token![,]>,
    pub typedef: Option<Ident>,
}

/// `NAME = VALUE`
pub struct Enumerator {
    pub attrs: Vec<Attribute>,
    pub name: Ident,
    pub value: Expr,
}

/// `struct NAME;`
pub struct Opaque {
    pub name: Ident,
}

/// The declarations in the body of a macro.
pub fn list<T: Parse>(invocation: &syn::Macro) -> Result<Punctuated<T, Token![;]>> {
    invocation.parse_body_with(Punctuated::parse_terminated)
}

impl Parse for Enum {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        input.parse::<Option<typedef>>()?;
        input.parse::<Token![enum]>()?;
        let tag = input.parse()?;
        input.parse::<Token![:]>()?;
        let integer = input.parse()?;
        let body;
        braced!(body in input);
        Ok(Self {
            attrs,
            tag,
            integer,
            values: Punctuated::parse_terminated(&body)?,
            typedef: input.parse()?,
        })
    }
}

impl Parse for Enumerator {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        let value = input.parse()?;
        Ok(Self { attrs, name, value })
    }
}

impl Parse for Opaque {
    fn parse(input: ParseStream) -> Result<Self> {
        input.call(Attribute::parse_outer)?;
        input.parse::<Token![struct]>()?;
        let name = input.parse()?;
        Ok(Self { name })
    }
}
