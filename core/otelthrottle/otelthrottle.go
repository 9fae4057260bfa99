// Package otelthrottle reports limiters to OpenTelemetry. It has the metrics of
// package prommetrics, and puts each decision on the request's span. No key is ever
// an attribute.
//
// It is a module of its own, so that other programs don't depend on OpenTelemetry.
package otelthrottle

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/internal/metrics"
)

const scope = "github.com/throttle/throttle/core/otelthrottle"

// Options configure an [Observer]. The zero value is ready for use.
type Options struct {
	// MeterProvider gets the metrics. The default is the global one, which may be set later.
	MeterProvider metric.MeterProvider
}

// An Observer is a [core.Observer]. Make one, and list it in the Config.Observers of
// any number of limiters. Limiters of one name are added up. It keeps none alive.
type Observer struct {
	meter      metric.Meter
	set        metrics.Set
	histograms map[*metrics.Metric]metric.Float64Histogram
}

// New returns an Observer, or the provider's error if that refuses an instrument.
func New(options Options) (*Observer, error) {
	if options.MeterProvider == nil {
		options.MeterProvider = otel.GetMeterProvider()
	}
	o := &Observer{meter: options.MeterProvider.Meter(scope), histograms: map[*metrics.Metric]metric.Float64Histogram{}}
	for _, m := range metrics.Histograms {
		histogram, err := o.meter.Float64Histogram(m.Name,
			metric.WithUnit(m.Unit), metric.WithDescription(m.Help), metric.WithExplicitBucketBoundaries(m.Buckets...))
		if err != nil {
			return nil, fmt.Errorf("otelthrottle: %s: %w", m.Name, err)
		}
		o.histograms[m] = histogram
	}
	if err := o.register(metrics.Limiters, o.set.Collect); err != nil {
		return nil, err
	}
	return o, nil
}

// Observe implements [core.Observer]. It starts the limiter's counters and gauges at 0.
func (o *Observer) Observe(limiter *core.Limiter) core.Hooks {
	hooks := o.set.Observe(limiter, func(m *metrics.Metric, name string) func(context.Context, float64) {
		histogram, options := o.histograms[m], []metric.RecordOption{attributes(m, name)}
		return func(ctx context.Context, seconds float64) { histogram.Record(ctx, seconds, options...) }
	})
	name := limiter.Name()
	hooks.Decided = func(event core.RequestEvent) { annotate(name, event) }
	return hooks
}

// A Policy is a file of limits that is reloaded, such as a *policy.Policy. It has
// that type's methods Path, Version and Err.
type Policy = metrics.Policy

// ObservePolicy reports policy's version and last error. Call it once for each file.
func (o *Observer) ObservePolicy(policy Policy) error {
	if policy == nil {
		return errors.New("otelthrottle: the policy is nil")
	}
	return o.register(metrics.Policies, func(report metrics.Report) { metrics.CollectPolicy(policy, report) })
}

// register makes asynchronous instruments, which cost a request no look-up of
// attributes, and whose series end with the rule that they describe.
func (o *Observer) register(list []*metrics.Metric, collect func(metrics.Report)) error {
	instruments := map[*metrics.Metric]metric.Float64Observable{}
	var all []metric.Observable
	for _, m := range list {
		var err error
		if unit, help := metric.WithUnit(m.Unit), metric.WithDescription(m.Help); m.Kind == metrics.Counter {
			instruments[m], err = o.meter.Float64ObservableCounter(m.Name, unit, help)
		} else {
			instruments[m], err = o.meter.Float64ObservableGauge(m.Name, unit, help)
		}
		if err != nil {
			return fmt.Errorf("otelthrottle: %s: %w", m.Name, err)
		}
		all = append(all, instruments[m])
	}
	_, err := o.meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		collect(func(m *metrics.Metric, value float64, labels ...string) {
			observer.ObserveFloat64(instruments[m], value, attributes(m, labels...))
		})
		return nil
	}, all...)
	if err != nil {
		return fmt.Errorf("otelthrottle: %w", err)
	}
	return nil
}

func attributes(m *metrics.Metric, values ...string) metric.MeasurementOption {
	list := make([]attribute.KeyValue, len(values))
	for i, value := range values {
		list[i] = attribute.String(m.Labels[i], value)
	}
	return metric.WithAttributeSet(attribute.NewSet(list...))
}
