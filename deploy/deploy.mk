# Installing and packaging. The Makefile includes this.

PREFIX ?= /usr/local
SHARE = $(DESTDIR)$(PREFIX)/share
LIB = $(DESTDIR)$(PREFIX)/lib
UNITS = latentd.service latentd-node.service

.PHONY: install uninstall deb

# It is removed first, since `sudo make install` may have left one that belongs to root.
$(BUILD)/latent.1: $(PROGRAMS)
	@rm -f $@
	$(BUILD)/bin/latent --manual > $@

install: all $(BUILD)/latent.1 ## install under PREFIX (default /usr/local), inside DESTDIR if given
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(PROGRAMS)
	install -D -m 755 -t "$(LIB)/latentd" $(MEDIA_PROGRAMS)
	$(if $(NVCC),[ ! -e $(BUILD)/$(CUDA_MODULE) ] || install -D -m 644 -t "$(LIB)/latentd" $(BUILD)/$(CUDA_MODULE))
	install -D -m 644 -t "$(SHARE)/latentd" deploy/systemd/gpu.conf
	install -D -m 644 -t "$(SHARE)/latentd/starter" deploy/starter/model/*
	install -D -m 755 -t "$(SHARE)/latentd" deploy/slurm/latentd-node.sbatch
	install -D -m 644 -t "$(SHARE)/man/man1" $(BUILD)/latent.1 docs/latentd.1
	install -D -m 644 deploy/completion/latent.bash "$(SHARE)/bash-completion/completions/latent"
	install -D -m 644 deploy/completion/latent.zsh "$(SHARE)/zsh/site-functions/_latent"
	install -D -m 644 deploy/completion/latent.fish "$(SHARE)/fish/vendor_completions.d/latent.fish"
	install -D -m 644 -t "$(SHARE)/doc/latentd" README.md CHANGELOG.md LICENSE deploy/latentd.conf
	install -D -m 644 -t "$(SHARE)/doc/latentd/docs" docs/*.md docs/*.png docs/*.json
	install -D -m 644 -t "$(LIB)/systemd/system" $(UNITS:%=deploy/systemd/%)
	sed -i 's|/usr/bin/latentd|$(PREFIX)/bin/latentd|' $(UNITS:%="$(LIB)/systemd/system/%")
	install -D -m 644 deploy/systemd/latentd.sysusers "$(LIB)/sysusers.d/latentd.conf"
	install -D -m 644 deploy/systemd/latentd.tmpfiles "$(LIB)/tmpfiles.d/latentd.conf"

uninstall: ## remove what install put there
	rm -f $(foreach program,$(notdir $(PROGRAMS)),"$(DESTDIR)$(PREFIX)/bin/$(program)")
	rm -f "$(SHARE)/man/man1/latent.1" "$(SHARE)/man/man1/latentd.1" "$(SHARE)/bash-completion/completions/latent"
	rm -f "$(SHARE)/zsh/site-functions/_latent" "$(SHARE)/fish/vendor_completions.d/latent.fish"
	rm -f $(UNITS:%="$(LIB)/systemd/system/%") "$(LIB)/sysusers.d/latentd.conf" "$(LIB)/tmpfiles.d/latentd.conf"
	rm -rf "$(SHARE)/doc/latentd" "$(SHARE)/latentd/starter" "$(SHARE)/latentd/latentd-node.sbatch"
	rm -rf "$(SHARE)/latentd/gpu.conf" "$(LIB)/latentd"

deb: ## build a package for this release of Debian or Ubuntu, in build/
	@deploy/install-packages build
	@command -v dpkg-shlibdeps >/dev/null || { echo 'Making a package needs dpkg-dev.' >&2; exit 1; }
	@rm -rf $(BUILD)/deb $(BUILD)/latentd_*.deb
	@$(MAKE) --silent install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/latentd
	@[ ! -e $(BUILD)/deb/debian/latentd/usr/$(CUDA_MODULE) ] || $(MAKE) --silent $(BUILD)/deb/cuda.so
	@deploy/debian/pack $(BUILD)/deb $(BUILD)
