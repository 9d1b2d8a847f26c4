# A wheel that installs with no compiler. It loads UCX and libfabric at run time, and holds neither.

.PHONY: wheel

WHEEL_TOOLS := .venv/wheel-maker
UNCHECKED := build/wheel

# It is built from an sdist, and so from no stale object. auditwheel tags it with the oldest glibc
# that it runs on.
wheel: $(WHEEL_TOOLS)
	rm -rf $(UNCHECKED)
	$</bin/python -m build --outdir $(UNCHECKED)
	$</bin/python -m zipfile --extract $(UNCHECKED)/*.whl $(UNCHECKED)/files
	@grep --quiet --fixed-strings libfabric.so $(UNCHECKED)/files/pgas/_native.*.so || { \
	    echo "The wheel needs libfabric's headers: install libfabric-dev, or load the site's" \
	         "module, and run this again." >&2; exit 1; }
	PATH="$(CURDIR)/$</bin:$$PATH" auditwheel repair --wheel-dir dist $(UNCHECKED)/*.whl

# auditwheel insists on patchelf.
$(WHEEL_TOOLS):
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --disable-pip-version-check auditwheel build patchelf \
	    || { rm -rf $@; exit 1; }
