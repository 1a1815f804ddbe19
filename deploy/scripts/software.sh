# Prints what the board has for Python steps and GPU layers, each as a key and a value. Argument: PYTHON.
for library in libOpenCL.so.1 libcuda.so.1; do
  for path in /lib/$library /usr/lib*/$library /usr/lib/*/$library /usr/lib/*/*/$library /usr/local/lib/$library; do
    [ -e "$path" ] && echo "gpu $library"
  done
done
"$1" - 2>/dev/null <<'PYTHON'
import importlib, platform, sys
print("python", platform.python_version())
for key, names in (("numpy", ["numpy"]), ("litert", ["ai_edge_litert.interpreter", "tflite_runtime.interpreter"])):
    for name in names:
        try:
            importlib.import_module(name)
        except Exception:
            continue
        package = name.split(".")[0]
        print(key, package, getattr(sys.modules[package], "__version__", ""))
        break
PYTHON
exit 0
