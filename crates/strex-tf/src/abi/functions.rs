//! TensorFlow's functions, looked up in the copy of it that loaded the plugin.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use libloading::os::unix::Library;
use strex::{Error, ErrorKind, Result};

use super::*;

const LIBRARY: &str = "libtensorflow_framework.so.2";

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub(crate) struct Api {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            _library: Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: the library is loaded already, so no code runs, and the signatures are checked
            // against its headers.
            unsafe {
                let library = Library::open(Some(LIBRARY), libc::RTLD_LAZY | libc::RTLD_NOLOAD)?;
                Ok(Api { $($name: *library.get(stringify!($name))?,)* _library: library })
            }
        }

        #[cfg(test)]
        pub(super) fn assertions() -> Vec<String> {
            vec![$(check::has_type::<unsafe extern "C" fn($($parameter),*) $(-> $result)?>(
                concat!("&", stringify!($name)),
            )),*]
        }
    };
}

functions! {
    TF_NewStatus() -> Status;
    TF_DeleteStatus(Status);
    TF_SetStatus(Status, TF_Code, Text);
    TF_GetCode(*const TF_Status) -> TF_Code;
    TF_Message(*const TF_Status) -> Text;

    TF_NewOpDefinitionBuilder(Text) -> *mut TF_OpDefinitionBuilder;
    TF_OpDefinitionBuilderAddOutput(*mut TF_OpDefinitionBuilder, Text);
    TF_OpDefinitionBuilderSetIsStateful(*mut TF_OpDefinitionBuilder, bool);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(
        *mut TF_OpDefinitionBuilder,
        unsafe extern "C" fn(*mut TF_ShapeInferenceContext, Status)
    );
    TF_ShapeInferenceContextSetUnknownShape(*mut TF_ShapeInferenceContext, Status);
    TF_RegisterOpDefinition(*mut TF_OpDefinitionBuilder, Status);

    TF_NewKernelBuilder(
        Text,
        Text,
        Option<unsafe extern "C" fn(*mut TF_OpKernelConstruction) -> *mut c_void>,
        unsafe extern "C" fn(*mut c_void, *mut TF_OpKernelContext),
        Option<unsafe extern "C" fn(*mut c_void)>
    ) -> *mut TF_KernelBuilder;
    TF_KernelBuilder_TypeConstraint(*mut TF_KernelBuilder, Text, TF_DataType, Status);
    TF_KernelBuilder_HostMemory(*mut TF_KernelBuilder, Text);
    TF_RegisterKernelBuilder(Text, *mut TF_KernelBuilder, Status);

    TF_GetStream(*mut TF_OpKernelContext, Status) -> Option<&'static strex::Stream>;
    TF_GetInput(*mut TF_OpKernelContext, c_int, *mut *mut TF_Tensor, Status);
    TF_NumOutputs(*mut TF_OpKernelContext) -> c_int;
    TF_ExpectedOutputDataType(*mut TF_OpKernelContext, c_int) -> TF_DataType;
    TF_AllocateOutput(
        *mut TF_OpKernelContext, c_int, TF_DataType, *const i64, c_int, usize, Status
    ) -> *mut TF_Tensor;
    TF_OpKernelContext_Failure(*mut TF_OpKernelContext, Status);

    TF_TensorType(*const TF_Tensor) -> TF_DataType;
    TF_NumDims(*const TF_Tensor) -> c_int;
    TF_Dim(*const TF_Tensor, c_int) -> i64;
    TF_TensorData(*const TF_Tensor) -> *mut c_void;
    TF_DeleteTensor(*mut TF_Tensor);
}

/// The functions, or why this process lacks them.
pub(crate) fn api() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(|| {
        load().map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::new(ErrorKind::Absent, format!("this process has no usable {LIBRARY}: {cause}"))
        })
    });
    API.as_ref().map_err(Error::clone)
}
