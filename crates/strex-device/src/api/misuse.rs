//! Misuse that must not compile. Each case has a twin that differs in one place and does compile.
//!
//! Only a nightly toolchain checks the error codes: `cargo +nightly test -p strex-device --doc misuse`.

macro_rules! cases {
    ($($name:ident: $code:literal, $wrong:literal, $right:literal;)*) => {$(
        #[doc = cases!(@block concat!("compile_fail,", $code), $wrong)]
        #[doc = cases!(@block "no_run", $right)]
        mod $name {}
    )*};
    (@block $attributes:expr, $body:literal) => {
        concat!(
            "```", $attributes, "\n",
            "use strex_device::*;\n",
            "fn case(\n",
            "    stream: &Stream, kernel: &Kernel, grid: Grid,\n",
            "    mut x: Buffer<f32>, mut pinned: PinnedBuffer<f32>,\n",
            ") -> Result<()> {\n",
            $body, "\n",
            "Ok(())\n",
            "}\n",
            "```",
        )
    };
}

cases! {
    a_launch_without_unsafe: "E0133",
        "stream.launch(kernel, grid, (&x,))?;",
        "unsafe { stream.launch(kernel, grid, (&x,))? };";
    a_host_slice_as_an_argument: "E0277",
        "unsafe { stream.launch(kernel, grid, (&[1.0f32][..],))? };",
        "unsafe { stream.launch(kernel, grid, (&stream.upload(&[1.0f32][..])?,))? };";
    a_host_pointer_as_an_argument: "E0277",
        "unsafe { stream.launch(kernel, grid, (pinned.read()?.as_ptr(),))? };",
        "unsafe { stream.launch(kernel, grid, (pinned.read()?[0],))? };";
    an_argument_that_is_not_pod: "E0277",
        "unsafe { stream.launch(kernel, grid, (true,))? };",
        "unsafe { stream.launch(kernel, grid, (1u8,))? };";
    an_element_that_is_not_pod: "E0277",
        "stream.alloc::<bool>(1)?;",
        "stream.alloc::<u8>(1)?;";
    writing_through_a_shared_reference: "E0277",
        "stream.fill(&x, 1.0f32)?;",
        "stream.fill(&mut x, 1.0f32)?;";
    writing_through_a_view_for_reading: "E0277",
        "stream.fill(x.view(..)?, 1.0f32)?;",
        "stream.fill(x.view_mut(..)?, 1.0f32)?;";
    a_pointer_to_write_from_a_declared_read: "E0308",
        "stream.raw(&x, |_, x| { let _: *mut f32 = x; })?;",
        "stream.raw(&mut x, |_, x| { let _: *mut f32 = x; })?;";
    a_view_that_outlives_its_buffer: "E0505",
        "let view = x.view(..)?; drop(x); stream.download(view)?;",
        "let view = x.view(..)?; stream.download(view)?; drop(x);";
    a_pinned_slice_held_across_a_copy_into_it: "E0502",
        "let slice = pinned.read()?; stream.copy(&mut pinned, &x)?; slice.len();",
        "stream.copy(&mut pinned, &x)?; let slice = pinned.read()?; slice.len();";
    a_pinned_slice_written_across_a_copy_from_it: "E0502",
        "let slice = pinned.write()?; stream.copy(&mut x, &pinned)?; slice.fill(0.0);",
        "let slice = pinned.write()?; slice.fill(0.0); stream.copy(&mut x, &pinned)?;";
    a_copy_between_element_types: "E0277",
        "stream.copy(&mut x, &stream.zeros::<u32>(1)?)?;",
        "stream.copy(&mut x, &stream.zeros::<f32>(1)?)?;";
    a_raw_that_escapes_its_scope: "E0521",
        "let mut kept = None; stream.raw((), |raw, ()| kept = Some(raw))?;",
        "let mut kept = None; stream.raw((), |raw, ()| kept = Some(raw.context()))?;";
    a_callback_that_borrows: "E0373",
        "stream.then(|_| { x.len(); })?;",
        "stream.then(move |_| { x.len(); })?;";
}
